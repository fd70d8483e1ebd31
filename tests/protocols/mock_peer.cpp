#include "mock_peer.h"

#include <errand/transport/transport.h>

#include <cstring>

namespace errand::test {

using namespace std::chrono_literals;

MockPeer::MockPeer(Simulation& simulation)
    : simulation_(simulation), loop_(Options(), simulation.environment("mock")) {
  loop_.environment().start(loop_);
}

MockPeer::~MockPeer() = default;

void MockPeer::dial() {
  const auto dialling =
      loop_.environment().dial({"server", 7000}, [this](auto stream) { adopt(std::move(stream)); });
  simulation_.runUntil([&] { return stream_ != nullptr; });
}

void MockPeer::listen() {
  acceptor_ = *loop_.environment().listen({"mock", 7000}, [this](auto stream) { adopt(std::move(stream)); });
}

void MockPeer::adopt(Result<std::unique_ptr<detail::ByteStream>> stream) {
  stream_ = *std::move(stream);
  stream_->start(*this).value();
}

void MockPeer::send(std::string_view bytes) {
  std::string raw = textOfHex(bytes);
  simulation_.runUntil([&] {
    const iovec piece{raw.data(), raw.size()};
    if (stream_) {
      const auto written = stream_->write({&piece, 1});
      raw.erase(0, written ? *written : raw.size());
    }
    return raw.empty() || closed_;
  });
}

void MockPeer::hangUp() {
  closed_ = true;
  stream_.reset();
}

void MockPeer::onReadable() {
  char buffer[4096];
  const iovec piece{buffer, sizeof buffer};
  const auto got = stream_->read({&piece, 1});
  if (!got) return hangUp();
  input_.append(buffer, *got);
}

std::string MockPeer::receive() {
  size_t total = 0;
  const auto whole = [&] {
    uint32_t sizeBytes = 0;
    if (input_.size() >= 8) std::memcpy(&sizeBytes, input_.data(), sizeof sizeBytes);
    total = 8 + detail::roundUp(sizeBytes, 8);
    return input_.size() >= total;
  };
  simulation_.runUntil([&] { return whole() || closed_; }, 1s);
  if (!whole()) return "";
  std::string bytes = hexOfText(input_.substr(0, total));
  input_.erase(0, total);
  return bytes;
}

bool MockPeer::awaitClose(Duration patience) {
  return simulation_.runUntil([&] { return closed_; }, patience);
}

}  // namespace errand::test
