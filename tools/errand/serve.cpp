#include <atomic>
#include <csignal>
#include <cstdio>

#include "check/service.h"
#include "commands.h"
#include "echo_service.h"
#include "node_options.h"

namespace errand::cli {
namespace {

/// While this exists, SIGTERM or SIGINT makes `node.run()` return, and a second signal ends the process.
class StopOnSignal {
 public:
  explicit StopOnSignal(Node& node) {
    node_ = &node;
    handleWith([](int) {
      handleWith(SIG_DFL);
      node_.load()->stop();
    });
  }
  StopOnSignal(const StopOnSignal&) = delete;
  ~StopOnSignal() { handleWith(SIG_DFL); }

 private:
  static void handleWith(void (*handler)(int)) {
    signal(SIGTERM, handler);
    signal(SIGINT, handler);
  }

  static inline std::atomic<Node*> node_;
};

void logWarnings(LogLevel level, std::string_view message) {
  if (level == LogLevel::Warning) fprintf(stderr, "errand: %s\n", std::string(message).c_str());
}

}  // namespace

void serve(const ServeArguments& arguments) {
  Options options = nodeOptions();
  options.log = logWarnings;
  Node node(options);
  publishEchoService(node);
  publishCheckService(node);

  // Whoever reads the first line may at once call any of the addresses, or send a signal.
  const StopOnSignal stopOnSignal(node);
  std::string announcement;
  for (const std::string& address : arguments.addresses)
    announcement += "listening on " + node.listen(address) + "\n";
  if (!arguments.admin.empty())
    announcement +=
        "admin port on " + node.serveAdmin(arguments.admin, {.showPeers = arguments.adminShowsPeers}) + "\n";
  // The node logs a failure, and goes on trying.
  if (!arguments.announce.empty()) (void)node.announce(arguments.announce);
  fputs(announcement.c_str(), stdout);
  node.run();

  // Whoever read the first line may have gone since, and that must not cut the calls off.
  signal(SIGPIPE, SIG_IGN);
  Pending<void> drained = node.drain(arguments.drainTimeout);
  fputs("draining\n", stderr);
  drained.wait().value();
}

}  // namespace errand::cli
