#pragma once

#include <errand/transport/base/transport_info.h>
#include <errand/transport/environment.h>
#include <errand/transport/memory/registration.h>
#include <errand/transport/transport.h>

#include <memory>
#include <string>
#include <vector>

namespace errand::detail {

class StreamPoller;

/// The transports of one worker, so that no layer above names any of them. It outlives its links.
class Transports : Immovable {
 public:
  explicit Transports(Loop& loop);
  ~Transports();

  /// The link on which every connection starts.
  Result<std::unique_ptr<Link>> linkOver(std::unique_ptr<ByteStream> stream);
  /// A link that hands frames back to its own sink, for calls within a node.
  std::unique_ptr<Link> linkToSelf();

  /// The names that the options allow and this build has, best first.
  const std::vector<std::string>& enabled() const { return enabled_; }
  /// The names that the options would have enabled but for TLS.
  const std::vector<std::string>& withheld() const { return withheld_; }
  static constexpr std::string_view kWhyWithheld =
      "left out because TLS is on and RDMA is not encrypted (set allowPlaintextRdma on both sides to "
      "allow it)";
  /// An enabled transport other than the stream, or null.
  Transport* find(std::string_view name) const;

  std::vector<TransportInfo> describe() const;

  /// For when all links have closed for good.
  void shutDown();

 private:
  Loop& loop_;
  std::unique_ptr<StreamPoller> streams_;
  std::vector<std::unique_ptr<Transport>> upgrades_;
  std::vector<std::string> enabled_;
  std::vector<std::string> withheld_;
};

}  // namespace errand::detail
