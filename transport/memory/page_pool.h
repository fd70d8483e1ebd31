#pragma once

#include <errand/transport/memory/buffer.h>

#include <vector>

namespace errand {

/// Cuts one Buffer into pages of one size, and hands them out. Since they all lie in that Buffer, RDMA
/// registers it once and a peer on this host maps it once. Copies refer to the same pool, which lasts as long
/// as any page does, and which any thread may use.
class PagePool {
 public:
  /// `memory` may be of any kind. What is left after the last whole page is unused. Throws if there is not
  /// one.
  PagePool(Buffer memory, size_t pageBytes);

  /// A page returns to the pool once it, and any SharedBuffer made of it, has gone. It still holds what its
  /// last user wrote. If there are too few, these fail as Overloaded and take none.
  Result<Buffer> take() const;
  Result<std::vector<Buffer>> take(size_t pages) const;

  size_t pageBytes() const;
  size_t pages() const;
  size_t freePages() const;

 private:
  struct State;
  struct Return;
  friend struct detail::BufferAccess;

  std::shared_ptr<State> state_;
};

}  // namespace errand
