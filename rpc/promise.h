#pragma once

#include <errand/rpc/node.h>

namespace errand {

/// A result that the application supplies, such as from one of the host loop's own callbacks. Use it on the
/// node's thread. The first ending counts, and destroying it is one.
template <class T = void>
class Promise {
 public:
  explicit Promise(Node& node)
      : operation_(detail::makeOperation<detail::ValueOperation<T>>(&detail::schedulerOf(node))),
        pending_(*operation_) {
    operation_->scheduler()->root().adopt(*operation_);
  }
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise other) noexcept {
    std::swap(operation_, other.operation_);
    std::swap(pending_, other.pending_);
    return *this;
  }
  ~Promise() {
    if (wanted()) fail(Error(ErrorCode::Failed, "the promise was destroyed before it was kept"));
  }

  /// The other end. There is only one.
  Pending<T> pending() { return std::move(pending_); }
  /// False once it has ended, as it does when the other end is cancelled or dropped.
  bool wanted() const { return operation_ && !operation_->done(); }

  /// Takes a T, or nothing for `void`.
  template <class... Value>
  void fulfil(Value&&... value) {
    if (wanted()) operation_->succeed(std::forward<Value>(value)...);
  }
  void fail(Error error) {
    if (wanted()) operation_->finish(std::move(error));
  }

 private:
  detail::Rc<detail::ValueOperation<T>> operation_;
  Pending<T> pending_;
};

}  // namespace errand
