#include <errand/rpc/stock/message_stream.h>

#include <errand/transport/base/text.h>

#include <cstring>

namespace errand::detail::stock {
namespace {

constexpr size_t kReadBytes = 64 << 10, kLeastOutputBytes = 16 << 10;
// As in Cap'n Proto's own reader.
constexpr uint64_t kMaxStreamSegments = 512;

/// Has a spinning loop look at its descriptors on every turn, for a while after there was traffic.
class DescriptorSpinner final : public LoopService, Polled {
 public:
  explicit DescriptorSpinner(Loop& loop) : loop_(loop) {}

  void onTraffic() {
    emptyPolls_ = 0;
    if (loop_.environment().realTime()) loop_.startPolling(*this);
  }

 private:
  static constexpr uint32_t kMaxEmptyPolls = 4096;

  bool poll() override {
    ++emptyPolls_ > kMaxEmptyPolls ? unlink() : loop_.pollDescriptorsSoon();
    return false;
  }
  bool arm() override { return true; }

  Loop& loop_;
  uint32_t emptyPolls_ = 0;
};

size_t tableBytes(uint64_t segments) { return roundUp((1 + segments) * sizeof(uint32_t), kWordBytes); }

}  // namespace

Status MessageStream::open(std::unique_ptr<ByteStream> stream, ByteStream::Handler& handler) {
  stream_ = std::move(stream);
  loop_.countLinksOnDescriptors(1);
  return stream_->start(handler);
}

void MessageStream::close() {
  if (stream_) loop_.countLinksOnDescriptors(-1);
  stream_.reset();
  discardInput();
  output_.reset();
  sent_ = end_ = 0;
}

void MessageStream::discardInput() {
  discharge();
  input_.reset();
  taken_ = filled_ = 0;
}

Status MessageStream::charge(uint64_t sizeBytes) {
  discharge();
  Arrival wanted;
  wanted.sizeBytes = sizeBytes;
  if (sizeBytes > MemoryBudget::kAlwaysFitsBytes) {
    if (Status status = memory_.check(wanted); !status) return status;
    if (!memory_.canGrantNow(wanted))
      return Error(ErrorCode::Overloaded, "transfers have used up their share of the peer's maxMemoryBytes");
  }
  arrival_.sizeBytes = sizeBytes;
  memory_.grant(arrival_);
  return {};
}

void MessageStream::discharge() {
  if (arrival_.sizeBytes != 0) memory_.giveBack(arrival_);
  arrival_.sizeBytes = 0;
}

Result<size_t> MessageStream::read() {
  if (input_.size() == 0) input_ = Block(loop_.blocks(), kReadBytes);
  const iovec room{input_.data() + filled_, input_.size() - filled_};
  auto got = stream_->read({&room, 1});
  if (got) filled_ += *got;
  loop_.service<DescriptorSpinner>().onTraffic();
  return got;
}

Result<std::span<const Bytes>> MessageStream::next() {
  segments_.clear();
  ByteReader table(unread());
  const uint64_t count = uint64_t{table.read<uint32_t>()} + 1;
  if (count > kMaxStreamSegments) {
    return Error(ErrorCode::Protocol,
                 "this is not Cap'n Proto RPC: a message starts with an impossible number of segments");
  }
  uint64_t bodyBytes = 0;
  for (uint64_t i = 0; i < count; ++i) bodyBytes += table.read<uint32_t>() * kWordBytes;
  const uint64_t limit = loop_.options().maxMessageBytes, total = tableBytes(count) + bodyBytes;
  if (table.ok() && bodyBytes > limit) return tooLarge(bodyBytes, "maxMessageBytes", limit);
  if (unread().size() < total) {
    if (Status status = awaitMore(total); !status) return status.error();
    return std::span<const Bytes>();
  }

  ByteReader sizes(unread().subspan(sizeof(uint32_t))), body(unread().subspan(tableBytes(count)));
  for (uint64_t i = 0; i < count; ++i) segments_.push_back(body.take(sizes.read<uint32_t>() * kWordBytes));
  if (segments_[0].empty()) return Error(ErrorCode::Protocol, "a Cap'n Proto RPC message has no root");
  taken_ += total;
  // Its call counts it from here on.
  discharge();
  return std::span<const Bytes>(segments_);
}

// The buffer grows as bytes come, so that a peer pays for the memory that it takes.
Status MessageStream::awaitMore(uint64_t messageBytes) {
  const Bytes rest = unread();
  if (rest.empty()) {
    discardInput();
    return {};
  }
  if (rest.size() == input_.size()) {
    const size_t larger = std::min<uint64_t>(messageBytes, 4 * rest.size());
    if (Status status = charge(larger); !status) return status;
    Block next(loop_.blocks(), larger);
    copyBytes(next.data(), rest);
    input_ = std::move(next);
  } else if (taken_ > 0) {
    std::memmove(input_.data(), rest.data(), rest.size());
  }
  taken_ = 0;
  filled_ = rest.size();
  return {};
}

std::byte* MessageStream::extend(size_t sizeBytes) {
  if (end_ + sizeBytes > output_.size()) {
    Block larger(loop_.blocks(), std::max(kLeastOutputBytes, 2 * unsentBytes() + sizeBytes));
    copyBytes(larger.data(), output_.bytes().subspan(sent_, unsentBytes()));
    output_ = std::move(larger);
    end_ -= std::exchange(sent_, 0);
  }
  return output_.data() + std::exchange(end_, end_ + sizeBytes);
}

void MessageStream::write(Envelope& envelope, const Payload* content) {
  const Bytes own = envelope.bytes();
  const auto segments = content != nullptr ? content->segments() : std::span(&own, 1);
  const size_t addedBytes = content != nullptr ? own.size() - kWordBytes : 0;
  const size_t bodyBytes = addedBytes + (content != nullptr ? content->sizeBytes() : own.size());

  ByteWriter out(extend(tableBytes(segments.size()) + bodyBytes));
  out.write<uint32_t>(segments.size() - 1);
  out.write<uint32_t>((segments[0].size() + addedBytes) / kWordBytes);
  for (const Bytes& segment : segments.subspan(1)) out.write<uint32_t>(segment.size() / kWordBytes);
  if (segments.size() % 2 == 0) out.write<uint32_t>(0);

  std::byte* const first = out.at();
  out.put(segments[0]);
  if (content != nullptr) envelope.wrap(first, segments[0].size());
  out = ByteWriter(out.at() + addedBytes);
  for (const Bytes& segment : segments.subspan(1)) out.put(segment);
}

Status MessageStream::flush() {
  if (!stream_) return {};
  if (unsentBytes() > 0) {
    const iovec unsent{output_.data() + sent_, unsentBytes()};
    const auto written = stream_->write({&unsent, 1});
    if (!written) return written.error();
    sent_ += *written;
    writtenBytes_ += *written;
    loop_.service<DescriptorSpinner>().onTraffic();
  }
  if (std::exchange(blocked_, unsentBytes() > 0) != (unsentBytes() > 0)) stream_->wantWritable(blocked_);
  if (blocked_) return {};
  output_.reset();
  sent_ = end_ = 0;
  return {};
}

}  // namespace errand::detail::stock
