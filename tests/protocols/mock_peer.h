// A peer that writes and reads raw bytes. It shares no encoding with the product, whose format it so pins.
#pragma once

#include <errand/transport/loop.h>
#include <errand/transport/sim/simulation.h>

namespace errand::test {

/// Bytes are held as lower-case hex throughout. This drops the spaces.
std::string hex(std::string_view spaced);
std::string hexOfText(std::string_view text);
/// Little-endian.
std::string hexOfNumber(uint64_t number, size_t widthBytes);
std::string field(uint16_t type, std::string_view value);
/// With the stream's header and padding.
std::string frame(uint32_t tag, std::string_view body = "");
/// A Message for `handler`, that returns no receipts. `flags` go in the tag.
std::string message(uint16_t handler, uint32_t flags, std::string_view header, std::string_view rest);
/// The body of a Hello or a Welcome.
std::string greeting(uint16_t oldestVersion = 1, uint16_t newestVersion = 1,
                     std::string_view transports = "tcp");

class MockPeer final : detail::ByteStream::Handler {
 public:
  explicit MockPeer(Simulation& simulation);
  ~MockPeer();

  /// Connects to server:7000.
  void dial();
  /// Takes one connection at mock:7000.
  void listen();
  void send(std::string_view bytes);
  void hangUp();

  /// The next frame as it came, header and padding too; or nothing, if the stream ends or a second passes.
  std::string receive();
  /// Whether the other side closes within `patience`.
  bool awaitClose(Duration patience = std::chrono::seconds(1));
  /// All that has come and that `receive` has not taken, as raw text.
  std::string unreadText() const { return input_; }

 private:
  void adopt(Result<std::unique_ptr<detail::ByteStream>> stream);
  void onReadable() override;
  void onWritable() override {}

  Simulation& simulation_;
  detail::Loop loop_;
  std::unique_ptr<detail::Acceptor> acceptor_;
  std::unique_ptr<detail::ByteStream> stream_;
  std::string input_;
  bool closed_ = false;
};

}  // namespace errand::test
