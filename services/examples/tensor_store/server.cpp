// Keeps tensors in slots that are allocated once, at the start. No push or pull allocates or stages its data.
#include <algorithm>
#include <cstring>
#include <iostream>
#include <map>

#include "tensor.errand.h"

namespace {

constexpr const char* kUsage =
    "Usage: tensor_server [ADDRESS [SLOT_SIZE [MEMORY]]]\n"
    "The defaults are 127.0.0.1:7000, 64MiB and four slots' worth.\n";
constexpr size_t kMaxDimensions = 16;

/// It is free while only the store's list holds it.
using Slot = std::shared_ptr<const errand::Buffer>;

class SlotStore final : public tensor::StoreActor {
 public:
  explicit SlotStore(std::vector<Slot> slots) : slots_(std::move(slots)) {}

 private:
  struct Tensor {
    std::vector<uint64_t> shape;
    errand::SharedBuffer data;
    uint64_t version = 0;
  };

  errand::Task<> push(PushCall call) override {
    // The size is known before any data moves, so a refusal costs nothing.
    errand::IncomingBulk incoming = call.bulk(call.params().getData());
    std::vector<uint64_t> shape = checkedShape(call.params().getShape(), incoming.size());
    const Slot slot = takeSlot(incoming.size());
    const errand::MutableBytes destination = slot->bytes().first(incoming.size());
    (co_await incoming.readInto(destination)).value();

    // Pulls of the old version that are under way keep its slot until they end.
    tensors_[call.params().getName()] = {std::move(shape), {destination, slot}, ++lastVersion_};
    call.results().setVersion(lastVersion_);
  }

  errand::Task<> pull(PullCall call) override {
    const Tensor& found = find(call.params().getName())->second;
    call.results().setShape(kj::arrayPtr(found.shape.data(), found.shape.size()));
    call.results().setData(call.attach(found.data));
    call.results().setVersion(found.version);
    return {};
  }

  errand::Task<> remove(RemoveCall call) override {
    tensors_.erase(find(call.params().getName()));
    return {};
  }

  errand::Task<> status(StatusCall call) override {
    call.results().setTensors(tensors_.size());
    call.results().setFreeSlots(std::count_if(slots_.begin(), slots_.end(), isFree));
    return {};
  }

  static bool isFree(const Slot& slot) { return slot.use_count() == 1; }

  static std::vector<uint64_t> checkedShape(capnp::List<uint64_t>::Reader given, uint64_t sizeBytes) {
    if (given.size() > kMaxDimensions)
      throw errand::Exception(errand::ErrorCode::InvalidArgument, "the shape has too many dimensions");
    std::vector<uint64_t> shape;
    uint64_t expected = sizeof(float);
    bool overflowed = false;
    for (const uint64_t extent : given) {
      overflowed |= __builtin_mul_overflow(expected, extent, &expected);
      shape.push_back(extent);
    }
    if (overflowed || expected != sizeBytes)
      throw errand::Exception(errand::ErrorCode::InvalidArgument, "the shape does not match the data");
    return shape;
  }

  Slot takeSlot(uint64_t sizeBytes) const {
    if (const size_t room = slots_.front()->size(); sizeBytes > room) {
      throw errand::Exception(
          errand::ErrorCode::TooLarge,
          errand::formatBytes(sizeBytes) + " exceeds a slot of " + errand::formatBytes(room));
    }
    const auto found = std::find_if(slots_.begin(), slots_.end(), isFree);
    if (found == slots_.end()) throw errand::Exception(errand::ErrorCode::Overloaded, "every slot is in use");
    return *found;
  }

  std::map<std::string, Tensor>::const_iterator find(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end())
      throw errand::Exception(errand::ErrorCode::NotFound, "no such tensor: " + name);
    return found;
  }

  const std::vector<Slot> slots_;
  std::map<std::string, Tensor> tensors_;
  uint64_t lastVersion_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 4 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << kUsage;
    return 2;
  }
  const uint64_t slotBytes = errand::parseBytes(argc > 2 ? argv[2] : "64MiB").value();
  const uint64_t memoryBytes = argc > 3 ? errand::parseBytes(argv[3]).value() : 4 * slotBytes;
  if (slotBytes == 0 || memoryBytes < slotBytes) throw std::runtime_error("the memory must hold a slot");

  errand::Node node;
  std::vector<Slot> slots(memoryBytes / slotBytes);
  for (Slot& slot : slots) slot = std::make_shared<errand::Buffer>(node.allocate(slotBytes).value());
  // The pages are faulted in now, and not in the middle of a transfer.
  for (const Slot& slot : slots) memset(slot->data(), 0, slot->size());

  node.publish("tensors", node.spawn<SlotStore>(std::move(slots)));
  const std::string listening = node.listen(argc > 1 ? argv[1] : "127.0.0.1:7000");
  std::cout << "listening on " << listening << std::endl;
  node.run();
} catch (const std::exception& error) {
  std::cerr << "tensor_server: " << error.what() << '\n';
  return 1;
}
