#include "mock_peer.h"

#include <errand/transport/transport.h>

#include <cstring>

namespace errand::test {

using namespace std::chrono_literals;

namespace {

std::string padded(std::string bytes) { return bytes.append((16 - bytes.size() % 16) % 16, '0'); }

}  // namespace

std::string hex(std::string_view spaced) {
  std::string bytes(spaced);
  std::erase(bytes, ' ');
  return bytes;
}

std::string hexOfText(std::string_view text) {
  std::string bytes;
  for (const unsigned char c : text) bytes += {"0123456789abcdef"[c >> 4], "0123456789abcdef"[c & 15]};
  return bytes;
}

std::string hexOfNumber(uint64_t number, size_t widthBytes) {
  return hexOfText({reinterpret_cast<const char*>(&number), widthBytes});
}

std::string field(uint16_t type, std::string_view value) {
  return hexOfNumber(type, 2) + hexOfNumber(hex(value).size() / 2, 2) + hex(value);
}

std::string frame(uint32_t tag, std::string_view body) {
  const std::string bytes = hexOfNumber(hex(body).size() / 2, 4) + hexOfNumber(tag, 4) + hex(body);
  return (tag & 0x80) != 0 ? bytes : padded(bytes);
}

std::string message(uint16_t handler, uint32_t flags, std::string_view header, std::string_view rest) {
  return frame(uint32_t{handler} << 16 | flags | 0x10,
               hexOfNumber(hex(header).size() / 2, 8) + padded(hex(header)) + hex(rest));
}

std::string greeting(uint16_t oldestVersion, uint16_t newestVersion, std::string_view transports) {
  std::string body =
      hexOfText("ERRAND\r\n") + hexOfNumber(oldestVersion, 2) + hexOfNumber(newestVersion, 2) + "00000000";
  // The incarnation, and then the limits.
  for (const uint16_t type : {2, 5, 6, 7, 8, 9, 10}) body += field(type, hexOfNumber(1 << 20, 8));
  return body + field(4, hexOfText(transports));
}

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
  const std::string digits = hex(bytes);
  const auto valueOf = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
  std::string raw(digits.size() / 2, '\0');
  for (size_t i = 0; i < raw.size(); ++i)
    raw[i] = static_cast<char>(valueOf(digits[2 * i]) << 4 | valueOf(digits[2 * i + 1]));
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
