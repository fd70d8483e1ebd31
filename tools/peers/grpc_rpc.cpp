// gRPC over loopback TCP, on its fastest C++ interface: one completion queue a side.
#include <grpcpp/grpcpp.h>

#include <memory>
#include <string>

#include "echo.grpc.pb.h"
#include "harness.h"

namespace peers {
namespace {

// A call of either kind is its own tag, and belongs to the completion queue until it comes out.
struct IncomingCall {
  grpc::ServerContext context;
  pb::Bytes request;
  grpc::ServerAsyncResponseWriter<pb::Bytes> writer{&context};
  bool answered = false;
};

struct OutgoingCall {
  grpc::ClientContext context;
  pb::Bytes reply;
  grpc::Status status;
  std::unique_ptr<grpc::ClientAsyncResponseReader<pb::Bytes>> reader;
};

/// Echoes small requests, and answers bulk ones with nothing.
void serve(Server::Ready ready) {
  pb::Echo::AsyncService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(-1);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (server == nullptr) fail("the server", "could not listen");

  const auto awaitCall = [&] {
    auto* call = new IncomingCall;
    service.RequestEcho(&call->context, &call->request, &call->writer, queue.get(), queue.get(), call);
  };
  for (int i = 0; i < 2 * kCallsInFlight; ++i) awaitCall();
  ready(port);

  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) {
    auto* call = static_cast<IncomingCall*>(tag);
    if (call->answered || !ok) {
      delete call;
      continue;
    }
    awaitCall();
    call->answered = true;
    const bool small = call->request.data().size() == kSmallBytes;
    call->writer.Finish(small ? call->request : pb::Bytes(), grpc::Status::OK, call);
  }
}

class Client {
 public:
  explicit Client(int port) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    const std::string address = "ipv4:127.0.0.1:" + std::to_string(port);
    stub_ =
        pb::Echo::NewStub(grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  }

  void start(const pb::Bytes& request) {
    auto* call = new OutgoingCall;
    call->reader = stub_->AsyncEcho(&call->context, request, &queue_);
    call->reader->Finish(&call->reply, &call->status, call);
  }

  /// Waits for any one call.
  void finish() {
    void* tag = nullptr;
    bool ok = false;
    if (!queue_.Next(&tag, &ok) || !ok) fail("echo", "the completion queue failed");
    const std::unique_ptr<OutgoingCall> call(static_cast<OutgoingCall*>(tag));
    if (!call->status.ok()) fail("echo", call->status.error_message().c_str());
  }

  void call(const pb::Bytes& request) {
    start(request);
    finish();
  }

 private:
  std::unique_ptr<pb::Echo::Stub> stub_;
  grpc::CompletionQueue queue_;
};

void measure() {
  const Server server(serve);
  Client client(server.port());
  pb::Bytes small;
  small.set_data(std::string(kSmallBytes, 1));
  pb::Bytes bulk;
  bulk.set_data(std::string(kBulkBytes, 1));

  measureLatency("grpc-tcp", [&] { client.call(small); });

  for (int i = 0; i < kCallsInFlight; ++i) client.start(small);
  const auto replaceOneCall = [&] {
    client.finish();
    client.start(small);
  };
  report("grpc-tcp", "calls_per_s", stepsPerSecond(replaceOneCall));
  for (int i = 0; i < kCallsInFlight; ++i) client.finish();

  measureBandwidth("grpc-tcp", [&] { client.call(bulk); });
}

}  // namespace
}  // namespace peers

int main() { peers::measure(); }
