#pragma once

#include <tools/program.h>

#include <csignal>
#include <optional>

#include "rig.h"

namespace errand::test {

/// Runs curl to its end, and gives the body and then the status in brackets. Meanwhile it runs `node`.
inline std::string curl(const Words& arguments, Node* node = nullptr) {
  Words command{"/usr/bin/env", "curl", "--disable",   "--silent",      "--noproxy", "*",
                "--max-time",   "20",   "--write-out", "[%{http_code}]"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return Program(command).finish(node).out;
}

/// A real etcd on the loopback of a host that the test has made.
class EtcdCluster {
 public:
  /// With `tls`, the folder has ca.pem, and node.pem and node.key for both sides.
  explicit EtcdCluster(Hosted& host, size_t size = 3, bool tls = false)
      : members(size), host_(host), tls_(tls) {
    for (size_t i = 0; i < size; ++i) start(i);
    awaitLeader();
  }

  void start(size_t index) {
    const auto peerUrl = [](size_t i) { return "http://127.0.0.1:" + std::to_string(12380 + i); };
    const std::string name = "m" + std::to_string(index), folder = host_.folder;
    std::string all;
    for (size_t i = 0; i < members.size(); ++i)
      all += (i > 0 ? ",m" : "m") + std::to_string(i) + "=" + peerUrl(i);
    Words command{"/usr/bin/env",
                  "etcd",
                  "--name=" + name,
                  "--data-dir=" + folder + "/" + name,
                  "--initial-cluster=" + all,
                  "--listen-peer-urls=" + peerUrl(index),
                  "--initial-advertise-peer-urls=" + peerUrl(index),
                  "--listen-client-urls=" + url(index),
                  "--advertise-client-urls=" + url(index),
                  "--heartbeat-interval=40",
                  "--election-timeout=400",
                  "--unsafe-no-fsync",
                  "--bcrypt-cost=4",
                  "--enable-grpc-gateway",
                  "--logger=zap",
                  "--log-outputs=" + folder + "/" + name + ".log"};
    if (tls_) {
      command.insert(command.end(),
                     {"--cert-file=" + folder + "/node.pem", "--key-file=" + folder + "/node.key",
                      "--trusted-ca-file=" + folder + "/ca.pem"});
    }
    members[index].emplace(command);
  }
  /// Loses its data too.
  void wipe(size_t index) {
    members[index].reset();
    std::filesystem::remove_all(host_.folder / ("m" + std::to_string(index)));
  }
  void awaitLeader() {
    for (size_t i = 0; i < members.size(); ++i)
      host_.until([&] { return !members[i] || post("kv/range", R"({"key":"eA=="})", i).ends_with("[200]"); });
  }

  std::string post(const std::string& path, const std::string& body, size_t index = 0) const {
    Words arguments{url(index) + "/v3/" + path, "--data", body};
    const std::string folder = host_.folder;
    if (tls_)
      arguments.insert(arguments.end(), {"--cacert", folder + "/ca.pem", "--cert", folder + "/node.pem",
                                         "--key", folder + "/node.key"});
    return curl(arguments);
  }
  std::string address(const std::string& prefix = "peers") const {
    std::string text = "etcd://";
    for (size_t i = 0; i < members.size(); ++i) text += (i > 0 ? "," : "") + hostAndPort(i);
    return text + "/" + prefix;
  }

  std::vector<std::optional<Program>> members;

 private:
  static std::string hostAndPort(size_t index) { return "127.0.0.1:" + std::to_string(12370 + index); }
  std::string url(size_t index) const { return (tls_ ? "https://" : "http://") + hostAndPort(index); }

  Hosted& host_;
  const bool tls_;
};

}  // namespace errand::test
