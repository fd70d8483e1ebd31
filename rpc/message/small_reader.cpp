#include <errand/rpc/message/small_reader.h>

namespace errand::detail {
namespace {

// Cap'n Proto charges every getter call against its traversal limit, which would fail a valid message that is
// read often, so `checkTraversal` stands in for that. It counts a list of structs as two levels.
capnp::ReaderOptions readerOptions(uint64_t maxDepth) {
  return {.traversalLimitInWords = INT64_MAX, .nestingLimit = static_cast<int>(2 * maxDepth + 2)};
}

}  // namespace

SegmentReader::SegmentReader(std::span<const Bytes> segments, uint64_t maxDepth)
    : MessageReader(readerOptions(maxDepth)), segments_(segments) {}

kj::ArrayPtr<const capnp::word> SegmentReader::getSegment(capnp::uint id) {
  if (id >= segments_.size()) return nullptr;
  return {reinterpret_cast<const capnp::word*>(segments_[id].data()),
          segments_[id].size() / sizeof(capnp::word)};
}

SmallReader* SmallReader::create(Pool& pool, size_t sizeBytes) {
  void* block = ::operator new(sizeof(SmallReader) + sizeBytes);
  return ::new (block) SmallReader(pool, sizeBytes);
}

SmallReader::SmallReader(Pool& pool, size_t sizeBytes)
    : footprintBytes(sizeof(SmallReader) + sizeBytes),
      pool_(pool),
      segment_(memory(), sizeBytes),
      reader_({&segment_, 1}, pool.maxDepth),
      root_(reader_.getRoot<capnp::AnyPointer>()) {}

const capnp::_::StructReader& SmallReader::checkRoot() {
  // A far pointer depends on more than itself.
  if ((rootPointer() & 3) != 0) return farRoot_ = structAt(root_);
  checkedRoot_ = structAt(root_);
  checkedPointer_ = rootPointer();
  return checkedRoot_;
}

void SmallReader::recycle() {
  if (!pool_.hasRoom()) [[unlikely]]
    return destroy();
  pool_.give(segment_.size() / 8, this);
}

void SmallReader::destroy() { delete this; }

}  // namespace errand::detail
