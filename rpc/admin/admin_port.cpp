// The admin port's listener and connections. Each connection carries one request.
#include <errand/rpc/admin/pages.h>
#include <errand/rpc/http/stream.h>
#include <errand/rpc/node_group.h>
#include <errand/transport/base/text.h>

#include <future>
#include <list>

namespace errand {
namespace detail {
namespace {

constexpr size_t kMaxAdminConnections = 32;
constexpr Duration kAdminConnectionTime = std::chrono::seconds(10);

/// A web page can have its own name resolve to loopback, and so read what is there. It cannot fake this
/// header.
bool namesThisHost(const std::string& host) {
  auto address = Address::parse(host);
  if (!address) address = Address::parse(host + ":80");
  return host.empty() || (address && (address->isLoopback() || address->host == "localhost"));
}

class AdminPort final : public NodeService {
 public:
  AdminPort(NodeCore& node, const AdminOptions& options)
      : loop_(node.loop()), options_(options), collector_(node) {}

  Result<Address> listen(std::string_view text) {
    auto address = Address::parse(text);
    if (!address) return address.error();
    address->plaintextAllowed = true;
    auto acceptor = loop_.environment().listen(*address, [this](Result<std::unique_ptr<ByteStream>> stream) {
      if (stream) accept(*std::move(stream));
    });
    if (!acceptor) return acceptor.error().withContext(concat("cannot listen on ", printable(trim(text))));
    acceptor_ = *std::move(acceptor);
    return acceptor_->address();
  }

 private:
  class Visit final : Collector::Reader, Timer {
   public:
    Visit(AdminPort& port, std::unique_ptr<ByteStream> stream)
        : port_(port), stream_(std::move(stream), HttpParser::ofRequest(), [this](const Status& status) {
            onProgress(status);
          }) {
      port.loop_.startTimer(*this, stream_.start() ? kAdminConnectionTime : Duration(0));
    }

    bool hasAsked() const { return asked_; }

   private:
    void onProgress(const Status& status) {
      if (!status && status.error().code() == ErrorCode::Protocol && !std::exchange(asked_, true))
        return answer({.status = "400 Bad Request", .body = status.error().message() + "\n"});
      if (!status || stream_.sent()) return run();
      if (stream_.received().complete && !std::exchange(asked_, true)) route(stream_.received());
    }

    void route(const HttpMessage& request) {
      path_ = request.target.substr(0, request.target.find('?'));
      const Address own = port_.acceptor_->address();
      showPeers_ =
          port_.options_.showPeers || own.isUnix || (own.isLoopback() && namesThisHost(request.host));
      if (request.method != "GET" && request.method != "HEAD")
        return answer({.status = "405 Method Not Allowed", .body = "this port is read-only\n"});
      if (path_ == "/") return answer(homePage());
      if (path_ == "/metrics" || path_ == "/status") {
        depth = path_ == "/status" && showPeers_ ? Collector::Depth::Calls : Collector::Depth::Statistics;
      } else if (path_ != "/healthz" && path_ != "/readyz") {
        return answer({.status = "404 Not Found", .body = "there are /, /metrics, /healthz and /readyz\n"});
      }
      port_.collector_.ask(*this);
    }

    void onReports(const std::vector<NodeReport>& reports) override {
      const Duration patience = port_.loop_.options().peerTimeout;
      answer(path_ == "/metrics"   ? metricsPage(reports, showPeers_)
             : path_ == "/status"  ? statusPage(reports, patience, showPeers_)
             : path_ == "/healthz" ? livenessPage(reports, patience)
                                   : readinessPage(reports, patience));
    }

    void answer(const AdminPage& page) {
      stream_.send(concat(
          "HTTP/1.1 ", page.status, "\r\nContent-Type: ", page.contentType,
          "\r\nContent-Length: ", page.body.size(),
          "\r\nAllow: GET, HEAD\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
          "Content-Security-Policy: default-src 'none'; connect-src 'self'; script-src 'unsafe-inline'; "
          "style-src 'unsafe-inline'; frame-ancestors 'none'\r\nConnection: close\r\n\r\n",
          stream_.received().method == "HEAD" ? "" : page.body));
    }

    /// Closes the connection, which destroys this.
    void run() override {
      port_.visits_.erase(std::ranges::find(port_.visits_, this, [](const Visit& visit) { return &visit; }));
    }

    AdminPort& port_;
    HttpStream stream_;
    std::string path_;
    bool asked_ = false;
    bool showPeers_ = false;
  };

  // Those who connect and say nothing must not keep a probe out.
  void accept(std::unique_ptr<ByteStream> stream) {
    if (visits_.size() >= kMaxAdminConnections) {
      const auto silent = std::ranges::find(visits_, false, &Visit::hasAsked);
      visits_.erase(silent != visits_.end() ? silent : visits_.begin());
    }
    visits_.emplace_back(*this, std::move(stream));
  }

  Loop& loop_;
  const AdminOptions options_;
  Collector collector_;
  std::list<Visit> visits_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace
}  // namespace detail

std::string Node::serveAdmin(std::string_view address, const AdminOptions& options) {
  core_.root().cancellation().value();
  auto port = std::make_unique<detail::AdminPort>(core_, options);
  std::string bound = port->listen(address)->toString();
  core_.addService(std::move(port));
  return bound;
}

std::string NodeGroup::serveAdmin(std::string_view address, const AdminOptions& options) {
  if (detail::running.scheduler != nullptr) detail::raiseMisuse("on a member's thread, use Node::serveAdmin");
  std::packaged_task<std::string(Node&)> start([&](Node& node) { return node.serveAdmin(address, options); });
  std::future<std::string> bound = start.get_future();
  poster(0).post(std::move(start)).value();
  return bound.get();
}

}  // namespace errand
