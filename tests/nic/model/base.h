#pragma once

#include <endian.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

namespace nic {

using Bytes = std::span<const uint8_t>;
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

/// Queue pair numbers, packet sequence numbers and CQ indices have 24 bits.
inline constexpr uint32_t kMask24 = 0xffffff;

template <typename T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

/// Reads a doorbell record, and with it all that the client stored before.
inline uint32_t readRecord(const uint32_t* record) {
  return be32toh(__atomic_load_n(record, __ATOMIC_ACQUIRE));
}

/// An owned file descriptor.
class Fd {
 public:
  explicit Fd(int fd = -1) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

}  // namespace nic
