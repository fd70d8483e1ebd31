// Usage: idl_old_peer REFERENCE
// Serves the old Ledger. It records its own reference in the ledger at REFERENCE, and then the count that
// came back.
#include <iostream>

#include "ledger.errand.h"

namespace {

class OldLedger final : public LedgerActor {
  errand::Task<> record(RecordCall call) override {
    call.results().setCount(call.params().getEntry().size());
    co_return;
  }
};

uint32_t record(const errand::Ref<Ledger>& ledger, const std::string& entry) {
  auto request = ledger.recordRequest();
  request.setEntry(entry);
  return request.send().wait()->getCount();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  errand::Node node;
  node.publish("ledger", node.spawn<OldLedger>());
  const auto ledger = node.connect<Ledger>(argv[1]);
  record(ledger, std::to_string(record(ledger, node.listen("127.0.0.1:0") + "/ledger")));
  // Bounded, in case the test dies before it can end this process.
  return node.sleep(std::chrono::seconds(60)).wait() ? 0 : 1;
} catch (const std::exception& exception) {
  std::cerr << exception.what() << "\n";
  return 1;
}
