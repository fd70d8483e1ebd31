// Cap'n Proto's own RPC over loopback TCP.
#include <capnp/ez-rpc.h>

#include "echo.capnp.h"
#include "harness.h"

namespace peers {
namespace {

class EchoService final : public Echo::Server {
  kj::Promise<void> echo(EchoContext call) override {
    call.getResults().setData(call.getParams().getData());
    return kj::READY_NOW;
  }

  kj::Promise<void> sink(SinkContext call) override {
    call.getResults().setSize(call.getParams().getData().size());
    return kj::READY_NOW;
  }
};

void serve(Server::Ready ready) {
  capnp::EzRpcServer server(kj::heap<EchoService>(), "127.0.0.1", 0);
  ready(static_cast<int>(server.getPort().wait(server.getWaitScope())));
  kj::NEVER_DONE.wait(server.getWaitScope());
}

class Client {
 public:
  explicit Client(int port) : connection_("127.0.0.1", port), service_(connection_.getMain<Echo>()) {}

  void echo() { sendEcho().wait(connection_.getWaitScope()); }

  double echoesPerSecond() {
    startSeconds_ = nowSeconds();
    auto chains = kj::heapArrayBuilder<kj::Promise<void>>(kCallsInFlight);
    for (int i = 0; i < kCallsInFlight; ++i) chains.add(echoUntilTimeIsUp());
    kj::joinPromises(chains.finish()).wait(connection_.getWaitScope());
    return static_cast<double>(calls_) / (nowSeconds() - startSeconds_);
  }

  /// The payload is referred to, not copied into the request.
  void sink() {
    auto request = service_.sinkRequest();
    auto orphanage = capnp::Orphanage::getForMessageContaining(Echo::SinkParams::Builder(request));
    request.adoptData(orphanage.referenceExternalData(capnp::Data::Reader(payload_.data(), kBulkBytes)));
    if (request.send().wait(connection_.getWaitScope()).getSize() != kBulkBytes) fail("sink", "wrong size");
  }

 private:
  capnp::RemotePromise<Echo::EchoResults> sendEcho() {
    auto request = service_.echoRequest(capnp::MessageSize{32, 0});
    request.setData(kj::arrayPtr(payload_.data(), kSmallBytes));
    return request.send();
  }

  kj::Promise<void> echoUntilTimeIsUp() {
    return sendEcho().then([this](auto&&) -> kj::Promise<void> {
      ++calls_;
      if (nowSeconds() > startSeconds_ + measureSeconds) return kj::READY_NOW;
      return echoUntilTimeIsUp();
    });
  }

  capnp::EzRpcClient connection_;
  Echo::Client service_;
  std::vector<kj::byte> payload_ = std::vector<kj::byte>(kBulkBytes, 1);
  double startSeconds_ = 0;
  long calls_ = 0;
};

}  // namespace
}  // namespace peers

int main(int argc, char** argv) {
  if (!peers::readArguments(argc, argv).empty()) peers::fail("usage", "give only the seconds");
  const peers::Server server(peers::serve);
  peers::Client client(server.port());
  peers::measureLatency("capnp-tcp", [&] { client.echo(); });
  peers::report("capnp-tcp", "calls_per_s", client.echoesPerSecond());
  peers::measureBandwidth("capnp-tcp", [&] { client.sink(); });
}
