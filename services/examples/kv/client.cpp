// Stores small values and a large one in a kv_server, reads them back, and checks every byte.
#include <algorithm>
#include <cstring>
#include <iostream>
#include <random>

#include "kv.errand.h"
#include "report.h"

namespace {

constexpr const char* kUsage =
    "Usage: kv_client [ADDRESS [LARGE_SIZE [TIMEOUT]]]\nThe defaults are 127.0.0.1:7000, 64MiB and 30s.\n";
constexpr size_t kSmallValues = 1000;

void check(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void fillWithNoise(errand::MutableBytes bytes, uint64_t seed) {
  for (size_t at = 0; at < bytes.size(); at += sizeof seed) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    memcpy(&bytes[at], &seed, std::min(sizeof seed, bytes.size() - at));
  }
}

class Tour {
 public:
  Tour(errand::Node& node, const std::string& address)
      : node_(node), store_(node.connect<kv::Store>(address + "/store")) {}

  /// Blocks on a call. An error is a value, whose code says what to do next.
  void getMissingKey() {
    auto request = store_.getRequest();
    request.setKey(key("missing"));
    const auto reply = request.send().wait();
    check(!reply, "the store has a key that nobody put");
    if (reply.error().delivery() != errand::Delivery::Delivered ||
        reply.error().code() != errand::ErrorCode::NotFound)
      throw errand::Exception(reply.error());
  }

  /// Awaits each call in turn, from a coroutine.
  errand::Task<> putSmallValues() {
    const kv::Step step(node_, store_);
    for (size_t i = 0; i < kSmallValues; ++i) {
      auto request = store_.putRequest();
      const std::string value = smallValue(i);
      request.setKey(key(std::to_string(i)));
      request.setValue(capnp::Text::Reader(value).asBytes());
      const auto reply = co_await request.send();
      reply.value();
    }
    step.printLatency("put " + std::to_string(kSmallValues) + " small, in turn", kSmallValues);
  }

  /// Has all its calls in flight at once.
  void getSmallValues() {
    const kv::Step step(node_, store_);
    std::vector<errand::PendingCall<kv::Store::GetResults>> calls;
    for (size_t i = 0; i < kSmallValues; ++i) {
      auto request = store_.getRequest();
      request.setKey(key(std::to_string(i)));
      calls.push_back(request.send());
    }
    const auto replies = errand::whenAll(std::move(calls)).wait().value();
    for (size_t i = 0; i < kSmallValues; ++i) {
      const auto value = replies[i]->getValue().asChars();
      check(std::string_view(value.begin(), value.size()) == smallValue(i), "a small value came back wrong");
    }
    step.printRate("get " + std::to_string(kSmallValues) + " small, at once", kSmallValues);
  }

  /// Lends its memory to the call, and the server fetches from there.
  void putLargeValue(const std::string& sizeText, errand::Bytes value) {
    const kv::Step step(node_, store_);
    auto request = store_.putLargeRequest();
    request.setKey(key("large"));
    request.setValue(request.attach(value));
    request.send().wait().value();
    step.printBandwidth("put " + sizeText, value.size());
  }

  /// Names in advance the memory that the value lands in.
  void getLargeValue(const std::string& sizeText, errand::MutableBytes destination) {
    const kv::Step step(node_, store_);
    auto request = store_.getLargeRequest();
    request.setKey(key("large"));
    request.receiveInto(&kv::Store::GetLargeResults::Reader::getValue, destination);
    request.send().wait().value();
    step.printBandwidth("get " + sizeText, destination.size());
  }

  void removeAll() {
    for (size_t i = 0; i <= kSmallValues; ++i) {
      auto request = store_.removeRequest();
      request.setKey(key(i < kSmallValues ? std::to_string(i) : "large"));
      check(request.send().wait()->getExisted(), "the store has lost a key");
    }
  }

  uint64_t id() const { return id_; }

 private:
  std::string key(const std::string& name) const { return std::to_string(id_) + "/" + name; }
  std::string smallValue(size_t index) const { return "value " + std::to_string(id_ + index); }

  errand::Node& node_;
  errand::Ref<kv::Store> store_;
  /// Keeps this run's keys and values apart from any other's.
  uint64_t id_ = std::random_device()();
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 4 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << kUsage;
    return 2;
  }
  const std::string sizeText = argc > 2 ? argv[2] : "64MiB";
  // Options take text as the ERRAND_* variables do. This client wants no value larger than its own.
  errand::Options options;
  errand::Status set = options.set("maxBulkBytes", sizeText);
  for (const char* name : {"callTimeout", "connectTimeout", "peerTimeout", "progressTimeout"}) {
    if (set) set = options.set(name, argc > 3 ? argv[3] : "30s");
  }
  if (!set) {
    std::cerr << "kv_client: " << set.error().message() << '\n' << kUsage;
    return 2;
  }

  errand::Node node(options);
  Tour tour(node, argc > 1 ? argv[1] : "127.0.0.1:7000");
  tour.getMissingKey();
  kv::Step::printHeading();
  node.start(tour.putSmallValues()).wait().value();
  tour.getSmallValues();

  // Any memory will do, but a peer on this host reads the node's own with one plain memcpy.
  const errand::Buffer sent = node.allocate(options.maxBulkBytes).value();
  const errand::Buffer received = node.allocate(options.maxBulkBytes).value();
  fillWithNoise(sent.bytes(), tour.id());
  memset(received.data(), 0, received.size());
  tour.putLargeValue(sizeText, sent.bytes());
  tour.getLargeValue(sizeText, received.bytes());
  check(memcmp(sent.data(), received.data(), sent.size()) == 0, "the large value came back wrong");

  tour.removeAll();
  std::cout << "every value came back intact\n";
} catch (const std::exception& error) {
  std::cerr << "kv_client: " << error.what() << '\n';
  return 1;
}
