#pragma once

#include <errand/rpc/message/received_message.h>
#include <errand/rpc/request.h>

namespace errand::detail {

/// The destinations that a caller named in advance for bulk fields of its results.
class Destinations final : Job, PayloadSource::Listener {
 public:
  /// `owner` hears of each failure, and when none is `busy` any more. It may destroy this then.
  Destinations(Loop& loop, Operation& call, ReceivedMessage& results, PayloadSource::Listener& owner)
      : loop_(loop), call_(call), results_(results), owner_(owner) {}

  void add(Draft::Selector selector, MutableBytes destination) {
    fields_.push_back({std::move(selector), destination});
  }

  /// Once the results are here. Finding the fields runs the user's selectors, so it happens from the run
  /// queue.
  [[gnu::noinline]] void start();
  bool started() const { return started_; }
  /// Whether any destination is in use.
  bool busy() const { return busy_ > 0; }
  /// The owner hears nothing of the fields that end within this call.
  void abort(const Error& why, Urgency urgency);

 private:
  struct Field {
    Draft::Selector selector;
    MutableBytes destination;
    uint32_t slot = 0;  // Once it has started.
  };

  void run() override;
  Status begin(Field& field);
  void onReceiveEnded(const Status& status) override;

  Loop& loop_;
  Operation& call_;
  ReceivedMessage& results_;
  PayloadSource::Listener& owner_;
  std::vector<Field> fields_;
  bool started_ = false;
  bool aborted_ = false;
  bool iterating_ = false;
  int busy_ = 0;
  Status status_;
};

}  // namespace errand::detail
