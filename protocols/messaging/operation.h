#pragma once

#include <errand/protocols/future.h>
#include <errand/transport/loop.h>

namespace errand::detail {

/// An operation that can have a timeout, and that is tracked until it is done: by a Peer or the
/// MessengerCore, which cancel it when they end. After Urgency::Now it must be done, and use none of the
/// caller's memory. Neither cancelling nor finishing runs user code.
class MessagingOperation : public Operation, public Listed<MessagingOperation>, Timer {
 public:
  using Operation::Operation;

  void cancel(const Error& why, Urgency /*urgency*/) override { finish(why); }
  /// Takes the place of `Operation::finish`.
  void finish(Status status = {}) {
    untrack();
    stop();
    Operation::finish(std::move(status));
  }
  /// Cancels it as DeadlineExceeded after `limit`, unless an earlier call does so sooner.
  void expireAfter(Duration limit);
  void trackIn(List<MessagingOperation>& list) {
    untrack();
    list.pushBack(*this);
  }

 private:
  void untrack() { Listed<MessagingOperation>::unlink(); }
  std::string_view label() const override { return "a messaging operation"; }
  void run() override;
};

inline size_t sizeOf(const List<MessagingOperation>& list) {
  size_t size = 0;
  for ([[maybe_unused]] const MessagingOperation& operation : list) ++size;
  return size;
}

[[gnu::cold]] Error forkedChildError();
[[gnu::cold]] Rc<Operation> failedOperation(Scheduler& scheduler, const Error& error);

template <class T>
Future<T> failedFuture(Scheduler& scheduler, const Error& error) {
  return Future<T>(failedOperation(scheduler, error));
}

}  // namespace errand::detail
