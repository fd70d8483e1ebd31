// Statements that await, each in a coroutine of its own. It prints the names of those that destroy too much.
#include <coroutine>
#include <cstdio>
#include <functional>
#include <string>
#include <utility>

namespace {

struct Eager {
  struct promise_type {
    Eager get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
};

int living = 0;
struct Owner {
  Owner() { ++living; }
  Owner(const Owner&) { ++living; }
  Owner& operator=(const Owner&) = default;
  ~Owner() { --living; }
};

struct Holder {
  Owner owner;
};
struct Outer {
  int number;
  Holder holder;
};
struct Row {
  Owner owners[2];
};
struct View {
  const Owner& owner;
  size_t size;
};
struct Arrival : std::suspend_never {
  Owner await_resume() { return {}; }
};

template <class T>
std::suspend_never pass(T) {
  return {};
}

Eager aggregate(Owner owner) { co_await pass(Holder{.owner = owner}); }
Eager empty(Owner) { co_await pass(Holder{}); }
Eager nested(Owner owner) { co_await pass(Outer{1, {owner}}); }
Eager array(Owner owner) { co_await pass(Row{{owner, owner}}); }
Eager lambda(Owner owner) {
  co_await pass([owner] {});
}
Eager function(Owner owner) {
  co_await pass<std::function<void()>>([owner] {});
}
Eager awaitedMember(Owner) { const Holder holder{co_await Arrival{}}; }
Eager conditional(Owner owner) { co_await pass(living > 0 ? Owner() : owner); }

Eager named(Owner owner) {
  const Holder holder{owner};
  co_await pass(holder);
}
Eager reference(Owner owner) {
  co_await pass([&owner] { return &owner; });
}
Eager view(Owner) { co_await pass(View{Owner(), std::string("text").size()}); }
Eager constructed(Owner owner) { co_await pass(std::pair(owner, Owner())); }
Eager assigned(Owner owner) { owner = co_await Arrival{}; }

}  // namespace

#define TRY(coroutine) \
  living = 0;          \
  coroutine({});       \
  if (living != 0) puts(#coroutine)

int main() {
  TRY(aggregate);
  TRY(empty);
  TRY(nested);
  TRY(array);
  TRY(lambda);
  TRY(function);
  TRY(awaitedMember);
  TRY(conditional);
  TRY(named);
  TRY(reference);
  TRY(view);
  TRY(constructed);
  TRY(assigned);
}
