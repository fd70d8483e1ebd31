#pragma once

#include <errand/protocols/payload/fetcher.h>
#include <errand/protocols/payload/local_source.h>
#include <errand/rpc/message/received_message.h>
#include <errand/rpc/request.h>

#include <list>

namespace errand::detail {

/// The bulk fields of a call's results that are fetched before the call ends: those whose destinations the
/// caller named in advance, and any that are fed by its own parameters.
class Destinations final : Job, PayloadSource::Listener {
 public:
  /// `owner` hears of each failure, and when none is `busy` any more. It may destroy this then.
  Destinations(Loop& loop, Operation& call, ReceivedMessage& results, PayloadSource::Listener& owner)
      : loop_(loop), call_(call), results_(results), owner_(owner) {}

  void add(Draft::Selector selector, BulkData destination);
  /// Why a destination is unusable, if one is.
  const Status& status() const { return status_; }
  /// The same, as the call is sent.
  const Status& lend();
  /// Also fetches the other fields that its parameters feed, up to this much in all, into Buffers.
  void prefetch(uint64_t mostBytes) { prefetchBytes_ = mostBytes; }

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
    Field(Destinations& all, Draft::Selector finder, BulkData destination)
        : selector(std::move(finder)),
          fetcher(all.loop_, std::move(destination), static_cast<Listener&>(all)) {}

    const Draft::Selector selector;
    std::optional<LocalSource> inMessage;
    Fetcher fetcher;
  };

  void run() override;
  Status begin(Field& field);
  Status beginPrefetch(uint32_t slot);
  void onReceiveEnded(const Status& status) override;

  Loop& loop_;
  Operation& call_;
  ReceivedMessage& results_;
  PayloadSource::Listener& owner_;
  std::list<Field> fields_;
  uint64_t prefetchBytes_ = 0;
  bool started_ = false;
  bool aborted_ = false;
  bool iterating_ = false;
  int busy_ = 0;
  Status status_;
};

}  // namespace errand::detail
