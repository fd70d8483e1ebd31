#include <errand/rpc/message/small_reader.h>

namespace errand::detail {
namespace {

// Every getter call is charged against the limit, so it must grow with the message.
capnp::ReaderOptions readerOptions(std::span<const Bytes> segments) {
  capnp::ReaderOptions options;
  for (const Bytes segment : segments)
    options.traversalLimitInWords += 8 * (segment.size() / sizeof(capnp::word));
  return options;
}

}  // namespace

SegmentReader::SegmentReader(std::span<const Bytes> segments)
    : MessageReader(readerOptions(segments)), segments_(segments) {}

kj::ArrayPtr<const capnp::word> SegmentReader::getSegment(capnp::uint id) {
  if (id >= segments_.size()) return nullptr;
  return {reinterpret_cast<const capnp::word*>(segments_[id].data()),
          segments_[id].size() / sizeof(capnp::word)};
}

SmallReader::SmallReader(Pool& pool, size_t sizeBytes)
    : pool_(pool),
      memory_(new std::byte[sizeBytes]()),
      segment_(memory_.get(), sizeBytes),
      reader_({&segment_, 1}),
      root_(reader_.getRoot<capnp::AnyPointer>()) {
  fresh_.mark(reader_);
}

void SmallReader::checkRoot() {
  rootStruct_ = structAt(root_);
  checkedPointer_ = ByteReader(segment_).read<uint64_t>();
  farRoot_ = (checkedPointer_ & 3) != 0;
}

void SmallReader::recycle() {
  if (!pool_.hasRoom()) [[unlikely]]
    return delete this;
  fresh_.restore(reader_);
  pool_.give(segment_.size() / 8, sizeof(SmallReader) + segment_.size(), this);
}

}  // namespace errand::detail
