// One server of a replicated key-value store. See README.md.
#include "backup.h"
#include "primary.h"

constexpr const char* kUsage =
    "Usage: replicated_kv_server primary [ADDRESS]\n"
    "       replicated_kv_server backup [ADDRESS [PRIMARY]]\n"
    "The primary's default is 127.0.0.1:7000, and a backup's is 127.0.0.1:7001. Port 0 takes a free one.\n";

int main(int argc, char** argv) try {
  const std::string role = argc > 1 ? argv[1] : "";
  const bool isPrimary = role == "primary";
  if ((!isPrimary && role != "backup") || argc > (isPrimary ? 3 : 4)) {
    std::cerr << kUsage;
    return 2;
  }
  rkv::Table table;
  errand::Node node;
  node.publish("replica", node.spawn<rkv::TableReader>(table));
  errand::Ref<rkv::Primary> primary;
  if (isPrimary) {
    node.publish("primary", node.spawn<rkv::PrimaryStore>(table));
  } else {
    primary = node.connect<rkv::Primary>(std::string(argc > 3 ? argv[3] : "127.0.0.1:7000") + "/primary");
  }
  const char* usual = isPrimary ? "127.0.0.1:7000" : "127.0.0.1:7001";
  const std::string address = node.listen(argc > 2 ? argv[2] : usual);
  std::cout << "listening on " << address << std::endl;
  isPrimary ? node.run() : node.start(rkv::follow(node, primary, table)).wait().value();
} catch (const std::exception& error) {
  std::cerr << "replicated_kv_server: " << error.what() << '\n';
  return 1;
}
