#pragma once

#include <array>
#include <utility>

namespace errand::detail {

/// Whether it is 0, 1 or 2. A host may close those and still read or write them, so Errand never keeps one.
constexpr bool isStandardDescriptor(int descriptor) { return descriptor >= 0 && descriptor <= 2; }

/// Owns a file descriptor, which is never a standard one.
class Fd {
 public:
  Fd() = default;
  /// Takes what a system call returned, and moves a standard descriptor to a higher number. If there is none,
  /// it closes the descriptor, stays empty and sets `errno`, as if the call had failed.
  explicit Fd(int descriptor);
  Fd(Fd&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Fd();

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

/// Occupies the standard descriptors that are closed, so that what is opened meanwhile does not get one even
/// for a moment. Reading or writing them still fails with EBADF. It leaves `errno` alone.
class StandardDescriptorGuard {
 public:
  StandardDescriptorGuard();
  StandardDescriptorGuard(const StandardDescriptorGuard&) = delete;
  StandardDescriptorGuard& operator=(const StandardDescriptorGuard&) = delete;
  ~StandardDescriptorGuard();

 private:
  std::array<int, 3> placeholders_{-1, -1, -1};
};

/// Makes a system call that returns a descriptor, under a guard.
Fd openDescriptor(auto call) {
  const StandardDescriptorGuard guard;
  return Fd(call());
}

}  // namespace errand::detail
