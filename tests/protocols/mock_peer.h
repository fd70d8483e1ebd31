// A simulated peer that writes and reads raw bytes.
#pragma once

#include <errand/transport/loop.h>
#include <errand/transport/sim/simulation.h>
#include <support/frames.h>

namespace errand::test {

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
