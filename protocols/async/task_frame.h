#pragma once

#include <coroutine>
#include <cstddef>
#include <cstring>

namespace errand::detail {

/// Mends a coroutine frame that g++ before 12.3 has laid out wrongly (GCC bug 106188).
///
/// A handle is the address of the frame's resume and destroy functions, which lie just before the promise and
/// should open the frame. If a coroutine awaits in a condition and declares no variable in its outermost
/// block, g++ puts the condition's value first. A handle made from the promise then calls those functions
/// with the wrong address, and the handle that awaiters get does not lead to them at all.
class TaskFrame {
 public:
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
  struct Beginning : std::suspend_always {
    TaskFrame* frame;
    // g++ passes the frame's own copy of the handle, which every later await is given.
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise>& self) noexcept {
      const auto right = std::coroutine_handle<Promise>::from_promise(static_cast<Promise&>(*frame));
      if (self == right) [[likely]]
        return;
      frame->redirect(right.address(), self.address());
      self = right;
    }
  };
  Beginning initial_suspend() noexcept { return {{}, this}; }
#else
  std::suspend_always initial_suspend() noexcept { return {}; }
#endif

 private:
  struct Functions {
    void (*resume)(void*);
    void (*destroy)(void*);
  };

  /// Puts functions at `handle` that call the compiler's with the frame's real `start`.
  void redirect(void* handle, void* start) {
    start_ = start;
    std::memcpy(&compiled_, handle, sizeof(Functions));
    const Functions forwarding{[](void* from) { of(from).compiled_.resume(of(from).start_); },
                               [](void* from) { of(from).compiled_.destroy(of(from).start_); }};
    std::memcpy(handle, &forwarding, sizeof(Functions));
  }
  static TaskFrame& of(void* handle) {
    return std::coroutine_handle<TaskFrame>::from_address(handle).promise();
  }

  // Set only in a frame that is mended. Every compiler has them, so that their code can be linked together.
  void* start_;
  Functions compiled_;
};

}  // namespace errand::detail
