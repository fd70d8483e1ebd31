// Watches the library from outside: the test program stands between it and the C library.
#pragma once

#include <errand/transport/base/types.h>

#include <functional>
#include <vector>

namespace errand::test {

/// Blocks that this thread has had from `malloc` and its kin, and so from `operator new`.
uint64_t heapAllocations();
/// What the heap holds for the process.
size_t heapBytes();

enum class Mover { Socket, ProcessRead, Copy };

/// While it exists, records what this thread asks of sockets, `process_vm_readv`, `memcpy` and `memmove`.
class Spy : detail::Immovable {
 public:
  Spy();
  ~Spy();

  /// Bytes written into `region`.
  size_t written(Mover mover, Bytes region) const;
  /// Bytes written anywhere else, by any of them. Those under 256 at a time are not counted.
  size_t writtenOutside(Bytes region) const;

  /// Socket calls that moved bytes, and calls of `epoll_wait`.
  uint64_t sends = 0;
  uint64_t receives = 0;
  uint64_t polls = 0;

  /// Runs once, just before the next `process_vm_readv`.
  std::function<void()> beforeProcessRead;
  /// The next `operator new` of at least this size throws, and sets this back.
  size_t refusedBytes = SIZE_MAX;

  /// For the functions that stand in.
  void note(Mover mover, const void* at, size_t sizeBytes);

 private:
  struct Write {
    Mover mover;
    Bytes bytes;
  };
  std::vector<Write> writes_;
};

}  // namespace errand::test
