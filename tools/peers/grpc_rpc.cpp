// gRPC over loopback TCP, on its fastest C++ interface: one completion queue a side.
#include <grpcpp/alarm.h>
#include <grpcpp/grpcpp.h>

#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "../workloads/open_loop.h"
#include "certificate.h"
#include "echo.grpc.pb.h"
#include "harness.h"

namespace peers {
namespace {

using workloads::Handler;
using workloads::OpenLoop;

// A call of either kind is its own tag, and belongs to the completion queue until it comes out.
struct IncomingCall {
  grpc::ServerContext context;
  pb::Bytes request;
  grpc::ServerAsyncResponseWriter<pb::Bytes> writer{&context};
  bool answered = false;
};

struct OutgoingCall {
  OpenLoop::Clock::time_point arrival;
  grpc::ClientContext context;
  pb::Bytes reply;
  grpc::Status status;
  std::unique_ptr<grpc::ClientAsyncResponseReader<pb::Bytes>> reader;
};

class EchoServer {
 public:
  explicit EchoServer(Server::Ready ready, const std::shared_ptr<grpc::ServerCredentials>& credentials =
                                               grpc::InsecureServerCredentials()) {
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort("127.0.0.1:0", credentials, &port);
    builder.RegisterService(&service_);
    builder.SetMaxReceiveMessageSize(-1);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) fail("the server", "could not listen");
    for (int i = 0; i < 2 * kCallsInFlight; ++i) awaitCall();
    ready(port);
  }

  /// Echoes small requests, and answers bulk ones with nothing.
  void echo() {
    while (IncomingCall* call = next()) answer(call);
  }

  /// Takes kHandlerTime over each call, one at a time. It skips calls that have expired, as a careful user
  /// would.
  void work(Handler handler) {
    std::deque<IncomingCall*> waiting;
    IncomingCall* running = nullptr;
    for (;;) {
      if (IncomingCall* call = next()) {
        waiting.push_back(call);
      } else {
        answer(std::exchange(running, nullptr));
      }
      while (running == nullptr && !waiting.empty()) {
        IncomingCall* call = waiting.front();
        waiting.pop_front();
        const auto now = std::chrono::system_clock::now();
        if (call->context.deadline() <= now) {
          answer(call, {grpc::StatusCode::DEADLINE_EXCEEDED, ""});
        } else if (handler == Handler::Awaits) {
          running = call;
          alarm_.Set(queue_.get(), now + workloads::kHandlerTime, &alarm_);
        } else {
          workloads::computeFor(workloads::kHandlerTime);
          answer(call);
        }
      }
    }
  }

 private:
  void awaitCall() {
    auto* call = new IncomingCall;
    service_.RequestEcho(&call->context, &call->request, &call->writer, queue_.get(), queue_.get(), call);
  }

  /// Waits for a new call. Null if the alarm rings first.
  IncomingCall* next() {
    for (;;) {
      void* tag = nullptr;
      bool ok = false;
      if (!queue_->Next(&tag, &ok)) fail("the server", "the completion queue failed");
      if (tag == &alarm_) return nullptr;
      auto* call = static_cast<IncomingCall*>(tag);
      if (!call->answered) awaitCall();
      if (!call->answered && ok) return call;
      delete call;
    }
  }

  static void answer(IncomingCall* call, const grpc::Status& status = grpc::Status::OK) {
    call->answered = true;
    const bool small = call->request.data().size() == kSmallBytes;
    call->writer.Finish(small ? call->request : pb::Bytes(), status, call);
  }

  pb::Echo::AsyncService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  grpc::Alarm alarm_;
};

class Client {
 public:
  explicit Client(int port, const std::shared_ptr<grpc::ChannelCredentials>& credentials =
                                grpc::InsecureChannelCredentials()) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetSslTargetNameOverride("localhost");
    const std::string address = "ipv4:127.0.0.1:" + std::to_string(port);
    stub_ = pb::Echo::NewStub(grpc::CreateCustomChannel(address, credentials, arguments));
  }

  void start(const pb::Bytes& request, OutgoingCall* call = new OutgoingCall) {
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

  /// With `inFlight` calls at a time.
  double callsPerSecond(const pb::Bytes& request, int inFlight) {
    for (int i = 0; i < inFlight; ++i) start(request);
    const double rate = stepsPerSecond([&] {
      finish();
      start(request);
    });
    for (int i = 0; i < inFlight; ++i) finish();
    return rate;
  }

  void offer(OpenLoop& calls) {
    while (!calls.finished()) {
      if (const auto arrival = calls.takeArrival()) {
        auto* call = new OutgoingCall;
        call->arrival = *arrival;
        call->context.set_deadline(std::chrono::system_clock::now() +
                                   (*arrival + workloads::kCallTimeout - OpenLoop::Clock::now()));
        start({}, call);
      }
      void* tag = nullptr;
      bool ok = false;
      while (queue_.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC)) ==
             grpc::CompletionQueue::GOT_EVENT) {
        const std::unique_ptr<OutgoingCall> call(static_cast<OutgoingCall*>(tag));
        calls.ended(call->arrival, outcomeOf(call->status));
      }
    }
  }

 private:
  static OpenLoop::Outcome outcomeOf(const grpc::Status& status) {
    switch (status.error_code()) {
      case grpc::StatusCode::OK:
        return OpenLoop::Outcome::Served;
      case grpc::StatusCode::RESOURCE_EXHAUSTED:
        return OpenLoop::Outcome::Refused;
      case grpc::StatusCode::DEADLINE_EXCEEDED:
      case grpc::StatusCode::CANCELLED:
        return OpenLoop::Outcome::Expired;
      default:
        fail("a call", status.error_message().c_str());
    }
  }

  std::unique_ptr<pb::Echo::Stub> stub_;
  grpc::CompletionQueue queue_;
};

void measure() {
  const Server server([](Server::Ready ready) { EchoServer(ready).echo(); });
  Client client(server.port());
  pb::Bytes small;
  small.set_data(std::string(kSmallBytes, 1));
  pb::Bytes bulk;
  bulk.set_data(std::string(kBulkBytes, 1));

  measureLatency("grpc-tcp", [&] { client.call(small); });
  report("grpc-tcp", "calls_per_s", client.callsPerSecond(small, kCallsInFlight));
  measureBandwidth("grpc-tcp", [&] { client.call(bulk); });
}

void measureUnderTls() {
  const Certificate own;
  const Server server([&](Server::Ready ready) {
    grpc::SslServerCredentialsOptions options;
    options.pem_key_cert_pairs.push_back({own.keyPem(), own.certificatePem()});
    EchoServer(ready, grpc::SslServerCredentials(options)).echo();
  });
  Client client(server.port(), grpc::SslCredentials({own.certificatePem(), "", ""}));
  pb::Bytes bulk;
  bulk.set_data(std::string(kBulkBytes, 1));
  measureBandwidth("grpc-tls", [&] { client.call(bulk); });
}

/// As `errand bench --overload`. Each row has a server of its own, so that no backlog carries over.
void measureOverload() {
  constexpr Handler kHandlers[] = {Handler::Computes, Handler::Awaits};
  // A process that has used gRPC cannot fork, so every server starts first, and then waits for its turn.
  std::deque<Server> servers;
  for (const Handler handler : kHandlers) {
    for (size_t i = 0; i <= std::size(workloads::kOfferedLoads); ++i)
      servers.emplace_back([handler](Server::Ready ready) { EchoServer(ready).work(handler); });
  }
  const auto withNextServer = [&](auto use) {
    Client client(servers.front().port());
    client.call({});
    use(client);
    servers.pop_front();
  };

  OpenLoop::printHeading();
  for (const Handler handler : kHandlers) {
    double capacity = 0;
    withNextServer([&](Client& client) { capacity = client.callsPerSecond({}, workloads::kCapacityCalls); });
    for (const double load : workloads::kOfferedLoads) {
      withNextServer([&](Client& client) {
        OpenLoop calls(load * capacity, OpenLoop::Seconds(measureSeconds));
        client.offer(calls);
        calls.printRow(handler, load, capacity);
      });
    }
  }
}

}  // namespace
}  // namespace peers

int main(int argc, char** argv) {
  const std::string_view wanted = peers::readArguments(argc, argv);
  if (!wanted.empty() && wanted != "overload" && wanted != "tls")
    peers::fail("usage", "name overload or tls, or nothing");
  (wanted.empty() ? peers::measure : wanted == "tls" ? peers::measureUnderTls : peers::measureOverload)();
}
