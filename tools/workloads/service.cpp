#include "service.h"

namespace workloads {
namespace {

void require(bool holds) {
  if (!holds) throw errand::Exception(errand::ErrorCode::Failed, "a call returned a wrong answer");
}

}  // namespace

uint64_t sumOf(errand::Bytes bytes) {
  uint64_t sum = 0;
  const auto* words = reinterpret_cast<const uint64_t*>(bytes.data());
  for (size_t i = 0; i < bytes.size() / 8; ++i) sum += words[i];
  return sum;
}

errand::Task<> echoes(errand::Ref<Work> work, uint32_t count, bool metadata) {
  for (uint32_t i = 0; i < count; ++i) {
    auto request = work.echoRequest();
    request.initData(kEchoBytes)[0] = static_cast<uint8_t>(i);
    if (metadata) request.metadata("tenant", "0123456789abcdef");
    auto reply = co_await request.send();
    require(reply->getData()[0] == static_cast<uint8_t>(i));
  }
}

errand::Task<> stats(errand::Ref<Work> work, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    auto request = work.statRequest();
    request.setPath("/datasets/train/shard-000123.bin");
    request.setVersion(i);
    auto blocks = request.initBlocks(8);
    for (unsigned b = 0; b < 8; ++b) blocks.set(b, i + b);
    auto reply = co_await request.send();
    require(reply->getExtents().size() == 8);
    uint64_t sum = 0;
    for (auto extent : reply->getExtents()) sum += extent.getBlock() + extent.getNode().size();
    require(sum == 8ULL * i + 28 + 8 * 10);
  }
}

errand::Task<> Service::echo(EchoCall call) {
  call.results().setData(call.params().getData());
  co_return;
}

errand::Task<> Service::stat(StatCall call) {
  const auto blocks = call.params().getBlocks();
  call.results().setSize(call.params().getPath().size());
  auto extents = call.results().initExtents(blocks.size());
  for (unsigned i = 0; i < blocks.size(); ++i) {
    extents[i].setBlock(blocks[i]);
    extents[i].setLength(4096);
    extents[i].setNode("storage-07");
  }
  co_return;
}

errand::Task<> Service::put(PutCall call) {
  auto data = call.bulk(call.params().getData());
  if (data.size() > kPutBytes) co_return call.fail(errand::ErrorCode::TooLarge, "put takes up to 4 MiB");
  memory_.resize(kPutBytes);
  const auto destination = std::span(memory_).first(data.size());
  (co_await data.readInto(destination)).value();
  call.results().setSum(sumOf(destination));
}

errand::Task<> Service::relay(RelayCall call) {
  auto task = echoes(next_, call.params().getCount(), metadata_);
  co_await std::move(task);
}

}  // namespace workloads
