#include <errand/rpc/sync.h>

#include <errand/transport/base/text.h>

namespace errand {
namespace detail {

/// What a semaphore, its holders and those who wait for it share.
class Permits final : public Counted {
 public:
  explicit Permits(size_t total) : total_(total), available_(total) {}

  static Permits& of(const Rc<Counted>& held) { return static_cast<Permits&>(*held); }
  size_t available() const { return available_; }

  Permit tryTake(size_t count) { return waiting_.empty() && count <= available_ ? take(count) : Permit(); }

  Pending<Permit> acquire(Scheduler* node, size_t count) {
    if (node == nullptr) node = running.scheduler;
    if (node == nullptr) raiseMisuse("outside handlers, tasks and callbacks, give the lock its node");
    const auto wait = makeOperation<Wait>(node, *this, count);
    node->current().adopt(*wait);
    if (count > total_)
      wait->finish(
          Error(ErrorCode::InvalidArgument, concat("the semaphore has ", total_, " permits, not ", count)));
    if (!wait->done()) {
      waiting_.pushBack(*wait);
      grant();
    }
    return Pending<Permit>(*wait);
  }

  void give(size_t count) {
    available_ += count;
    grant();
  }

  /// Its owner is going.
  void close() {
    const Rc<Permits> self(this);
    locks = nullptr;
    while (Wait* wait = waiting_.popFront())
      wait->finish(Error(ErrorCode::Cancelled, "the lock was destroyed"));
  }

  /// Of a KeyedMutex.
  KeyedMutex::Locks* locks = nullptr;
  KeyedMutex::Locks::iterator entry;

 private:
  class Wait : public ValueOperation<Permit>, public Listed<Wait> {
   public:
    Wait(Scheduler* node, Permits& from, size_t wanted)
        : ValueOperation(node), permits(&from), count(wanted) {}

    void cancel(const Error& why, Urgency) override {
      Listed<Wait>::unlink();
      finish(why);
      // Those behind it may need less.
      if (const Rc<Permits> from = std::move(permits)) from->grant();
    }
    std::string_view label() const override { return "a lock"; }

    Rc<Permits> permits;
    const size_t count;
  };

  ~Permits() override {
    if (locks != nullptr) locks->erase(entry);
  }

  Permit take(size_t count) {
    available_ -= count;
    Permit permit;
    permit.permits_ = Rc<Counted>(this);
    permit.count_ = count;
    return permit;
  }

  void grant() {
    while (!waiting_.empty() && waiting_.front()->count <= available_) {
      Wait& wait = *waiting_.popFront();
      wait.succeed(take(wait.count));
      wait.permits.reset();
    }
  }

  const size_t total_;
  size_t available_;
  List<Wait> waiting_;
};

}  // namespace detail

using namespace detail;

void Permit::release() {
  if (const Rc<Counted> held = std::move(permits_)) Permits::of(held).give(count_);
}

Semaphore::Semaphore(Scheduler* node, size_t permits) : node_(node), permits_(new Permits(permits)) {}
Semaphore::~Semaphore() { Permits::of(permits_).close(); }

Pending<Permit> Semaphore::acquire(size_t count) { return Permits::of(permits_).acquire(node_.get(), count); }
Permit Semaphore::tryAcquire(size_t count) { return Permits::of(permits_).tryTake(count); }
size_t Semaphore::available() const { return Permits::of(permits_).available(); }

KeyedMutex::~KeyedMutex() {
  for (const auto& [key, permits] : locks_) permits->close();
}

Rc<Permits> KeyedMutex::permitsFor(std::string_view key) {
  if (const auto found = locks_.find(key); found != locks_.end()) return Rc(found->second);
  Rc made(new Permits(1));
  made->entry = locks_.emplace(key, made.get()).first;
  made->locks = &locks_;
  return made;
}

Pending<Permit> KeyedMutex::lock(std::string_view key) { return permitsFor(key)->acquire(node_.get(), 1); }
Permit KeyedMutex::tryLock(std::string_view key) { return permitsFor(key)->tryTake(1); }

}  // namespace errand
