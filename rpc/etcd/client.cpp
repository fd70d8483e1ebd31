#include <errand/rpc/etcd/client.h>

#include <errand/protocols/base/backoff.h>
#include <errand/transport/base/text.h>
#include <errand/transport/loop.h>

#include <kj/encoding.h>

namespace errand::detail {
namespace {

constexpr Duration kFirstEtcdPause = std::chrono::milliseconds(100);

/// From gRPC's code, and from etcd's words where that is too coarse.
ErrorCode codeOfEtcdError(int64_t code, std::string_view message) {
  if (code == 7 || code == 16 || message.find("authentication failed") != message.npos ||
      message.find("user name is empty") != message.npos)
    return ErrorCode::PermissionDenied;
  return message.find("lease not found") != message.npos ? ErrorCode::NotFound : ErrorCode::Disconnected;
}

/// Unlike `jsonString`, it keeps every byte.
std::string exactJsonString(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const bool plain = static_cast<uint8_t>(c) >= 0x20 && c != '"' && c != '\\';
    quoted += plain ? std::string(1, c) : "\\u" + formatHex(static_cast<uint8_t>(c), 4);
  }
  return quoted + '"';
}

}  // namespace

EtcdClient::EtcdClient(Scheduler& node, EtcdAddress address)
    : node_(&node),
      address_(std::move(address)),
      server_(node.loop().environment().random() % address_.servers.size()),
      tls_(loadTls()) {
  const Options& options = node.loop().options();
  if (options.etcdUser.empty() && !options.etcdPassword.empty()) raiseMisuse("etcdPassword needs etcdUser");
  const auto isHere = [](const Address& server) { return server.isLoopback() || server.host == "localhost"; };
  if (!options.etcdUser.empty() && !tls_ && !options.allowPlaintext &&
      !std::ranges::all_of(address_.servers, isHere)) {
    raise(Error(ErrorCode::PermissionDenied,
                "etcdPassword would cross the network in the clear; set etcdAuthoritiesFile, or else "
                "allowPlaintext"));
  }
}

std::shared_ptr<Tls> EtcdClient::loadTls() const {
  const Options& options = node_->loop().options();
  const Credentials files{.certificateFile = options.etcdCertificateFile,
                          .keyFile = options.etcdKeyFile,
                          .authoritiesFile = options.etcdAuthoritiesFile};
  if (files.empty()) return nullptr;
  if (files.authoritiesFile.empty() || files.certificateFile.empty() != files.keyFile.empty())
    raiseMisuse(
        "TLS to etcd needs etcdAuthoritiesFile, and both or neither of etcdCertificateFile and etcdKeyFile");
  auto loaded = Tls::loadForClient(files);
  if (!loaded) raise(loaded.error().withContext("the TLS files for etcd"));
  return *std::move(loaded);
}

Task<EtcdClient::Answer> EtcdClient::request(std::string path, std::string body) {
  const Options& options = node_->loop().options();
  std::string troubles;
  std::optional<Error> failure;
  // A token may have expired, which is no fault of the member's.
  bool mayRenewToken = !token_.empty();
  // Detours may be out of date, so their name gets a turn of its own.
  const size_t turns = address_.servers.size() + (detours_.empty() ? 0 : 1);
  for (size_t tried = 0; tried < turns; ++tried) {
    const size_t server = server_;
    std::vector<Address> others;
    try {
      if (!options.etcdUser.empty() && token_.empty()) {
        auto login = requestOf(server, "/v3/auth/authenticate",
                               concat(R"({"name":)", exactJsonString(options.etcdUser), R"(,"password":)",
                                      exactJsonString(options.etcdPassword), "}"),
                               "", others);
        const Answer granted = co_await std::move(login);
        token_ = printable(granted.json["token"].text(), 8192);
      }
      auto asking = requestOf(server, path, body, token_, others);
      co_return co_await std::move(asking);
    } catch (const Exception& exception) {
      const Error& error = exception.error();
      // NotFound is about a lease or a revision, and any member would say the same.
      if (error.code() == ErrorCode::Cancelled || error.code() == ErrorCode::NotFound) throw;
      token_.clear();
      if (error.code() == ErrorCode::PermissionDenied && std::exchange(mayRenewToken, false)) {
        --tried;
        continue;
      }
      troubles += concat(troubles.empty() ? "" : "; ", "etcd at ", address_.servers[server].toString(), ": ",
                         error.message());
      if (!failure || error.code() == ErrorCode::PermissionDenied) failure = error;
      detours_ = std::move(others);
      if (detours_.empty()) {
        server_ = (server + 1) % address_.servers.size();
      } else {
        --tried;
      }
    }
  }
  // The files may have been replaced.
  if (tls_) tls_ = loadTls();
  raise(Error(failure->code() == ErrorCode::PermissionDenied ? failure->code() : ErrorCode::Disconnected,
              troubles));
}

Task<EtcdClient::Answer> EtcdClient::requestOf(size_t server, std::string path, std::string body,
                                               std::string token, std::vector<Address>& others) {
  node_->current().cancellation().value();
  const Address& address = address_.servers[server];
  const bool byName = detours_.empty();
  if (!byName) others.assign(detours_.begin() + 1, detours_.end());
  // With Hasleader, a member that is cut off from the others fails a watch instead of leaving it silent.
  Answer answer;
  answer.server = server;
  answer.exchange = std::make_unique<HttpExchange>(
      *node_, address, byName ? address : detours_.front(), tls_,
      concat("POST ", path, " HTTP/1.1\r\nHost: ", address.toString(),
             "\r\nGrpc-Metadata-Hasleader: true\r\n",
             token.empty() ? "" : concat("Authorization: ", token, "\r\n"),
             "Content-Type: application/json\r\nContent-Length: ", body.size(), "\r\n\r\n", body));
  auto reading = answer.exchange->nextLine(node_->loop().options().etcdTimeout);
  const Result<std::string> line = co_await reading;
  if (byName) others = answer.exchange->otherAddresses();
  answer.json = resultIn(*line);
  if (answer.exchange->status() != 200)
    raise(Error(ErrorCode::Protocol, concat("HTTP status ", answer.exchange->status())));
  co_return std::move(answer);
}

JsonView EtcdClient::resultIn(const std::string& line) {
  const JsonView json = JsonView::parse(line).value();
  // A stream wraps each result and its error, and the wrapping differs between releases.
  const JsonView problem = json["error"]["message"].exists() ? json["error"] : json;
  if (const std::string message = problem["message"].text(); !message.empty()) {
    const int64_t code = std::max(problem["code"].integer(), problem["grpc_code"].integer());
    raise(Error(codeOfEtcdError(code, message), printable(message)));
  }
  JsonView result = json["result"].exists() ? json["result"] : json;
  if (result["canceled"].isTrue()) {
    const std::string reason = printable(result["cancel_reason"].text());
    if (result["compact_revision"].integer() != 0)
      raise(Error(ErrorCode::NotFound, "the revision has been compacted"));
    raise(Error(ErrorCode::PermissionDenied, "the watch was refused: " + reason));
  }
  if (!result["header"].exists()) raise(Error(ErrorCode::Protocol, "the answer is not etcd's"));
  return result;
}

Pending<void> EtcdClient::pauseAfter(uint32_t failures) const {
  Loop& loop = node_->loop();
  return sleepOn(*node_, backoffAfter(failures, kFirstEtcdPause,
                                      std::max<Duration>(loop.options().maxReconnectDelay, kFirstEtcdPause),
                                      loop.environment()));
}

std::string EtcdClient::encode(std::string_view bytes) {
  return concat(
      "\"", kj::encodeBase64({reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()}).cStr(), "\"");
}

std::string EtcdClient::decode(const JsonView& text) {
  const std::string encoded = text.text();
  const auto bytes = kj::decodeBase64({encoded.data(), encoded.size()});
  return {bytes.begin(), bytes.end()};
}

Pending<void> startApart(Scheduler& node, Task<> task) {
  const RunningScope scope(&node, nullptr);
  return startOn(node, std::move(task));
}

}  // namespace errand::detail
