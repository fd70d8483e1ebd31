#pragma once

#include <errand/rpc/http/stream.h>
#include <errand/rpc/pending.h>
#include <errand/transport/base/timers.h>
#include <errand/transport/tls/tls.h>

#include <optional>

namespace errand::detail {

/// One request, on a connection of its own, whose response is read line by line as it comes.
class HttpExchange final : Timer {
 public:
  /// It dials `via`, which is `server` or one of its addresses. `tls` is null for none.
  HttpExchange(Scheduler& node, const Address& server, const Address& via, std::shared_ptr<Tls> tls,
               std::string request);

  /// The body's next line, or its unfinished last one. It fails as DeadlineExceeded if none comes in time,
  /// after which it may be asked again. One at a time. The time starts once the name is resolved, which may
  /// take connectTimeout.
  Pending<std::string> nextLine(Duration timeout);
  /// These two once a line has come.
  unsigned status() { return stream_->received().status; }
  const Address& localAddress() const { return localAddress_; }
  /// Those of the name's addresses that may do better, if the one that accepted has not.
  std::vector<Address> otherAddresses() const { return dial_->otherAddresses(); }

 private:
  Status adopt(std::unique_ptr<ByteStream> stream);
  void onProgress(const Status& status);
  void run() override;

  const Rc<Scheduler> node_;
  const Address server_;
  const std::shared_ptr<Tls> tls_;
  std::string request_;
  const TimePoint startedAt_;
  Duration timeout_{};
  std::unique_ptr<Dial> dial_;
  std::optional<HttpStream> stream_;
  Address localAddress_;
  size_t searched_ = 0;  // Bytes of the body that have no end of line.
  Status status_;
  Rc<ValueOperation<std::string>> wanted_;
};

}  // namespace errand::detail
