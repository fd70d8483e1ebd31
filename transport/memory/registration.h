#pragma once

#include <memory>
#include <utility>

namespace errand {

namespace detail {
class BufferPool;
}  // namespace detail

/// A promise that some memory stays mapped as it is, so that RDMA devices register it once, on first use, and
/// not for each transfer. It gives peers no rights. Destroy it before the memory is freed or unmapped; that
/// may be on any thread, and after the node has gone.
class Registration {
 public:
  Registration() = default;
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&&) noexcept = default;

 private:
  friend class detail::BufferPool;
  /// The registration ends when `token` goes.
  explicit Registration(std::shared_ptr<const void> token) : token_(std::move(token)) {}

  std::shared_ptr<const void> token_;
};

}  // namespace errand
