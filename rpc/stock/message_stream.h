#pragma once

#include <errand/rpc/server/memory_budget.h>
#include <errand/rpc/stock/envelope.h>
#include <errand/rpc/stock/payload.h>
#include <errand/transport/environment.h>

namespace errand::detail::stock {

/// Cap'n Proto's stream framing over a ByteStream. It holds no buffer while it is idle.
class MessageStream : Immovable {
 public:
  /// A large message that is still arriving counts against `memory` as a transfer does. So calls that wait do
  /// not keep it out, and admission can refuse it without ending the connection.
  MessageStream(Loop& loop, MemoryBudget::Share& memory) : loop_(loop), memory_(memory) {}
  ~MessageStream() { close(); }

  Status open(std::unique_ptr<ByteStream> stream, ByteStream::Handler& handler);
  bool isOpen() const { return stream_ != nullptr; }
  void close();

  /// Reads once, and says how much came.
  Result<size_t> read();
  /// What has been read and not taken.
  Bytes unread() const { return input_.bytes().subspan(taken_, filled_ - taken_); }
  /// The segments of the next message, one after another in writable memory, or none if it is not all here.
  /// They last until the next call.
  Result<std::span<const Bytes>> next();
  void discardInput();

  /// These queue bytes for `flush`.
  void write(Envelope& envelope, const Payload* content);
  void write(Bytes bytes) { copyBytes(extend(bytes.size()), bytes); }
  Status flush();
  bool blocked() const { return blocked_; }
  /// Since it was made.
  uint64_t queuedBytes() const { return writtenBytes_ + unsentBytes(); }
  uint64_t writtenBytes() const { return writtenBytes_; }
  uint64_t unsentBytes() const { return end_ - sent_; }

 private:
  struct Arrival final : MemoryBudget::Claim {
    bool fitsItsActor() const override { return true; }
    void onGranted() override {}
  };

  Status awaitMore(uint64_t messageBytes);
  Status charge(uint64_t sizeBytes);
  void discharge();
  std::byte* extend(size_t sizeBytes);

  Loop& loop_;
  MemoryBudget::Share& memory_;
  std::unique_ptr<ByteStream> stream_;
  Block input_;
  size_t taken_ = 0;
  size_t filled_ = 0;
  Arrival arrival_;
  std::vector<Bytes> segments_;
  Block output_;
  size_t sent_ = 0;
  size_t end_ = 0;
  uint64_t writtenBytes_ = 0;
  bool blocked_ = false;
};

}  // namespace errand::detail::stock
