// A user's program, compiled with or without AddressSanitizer whatever the library was. Blocks pass between
// its inline code and the library's. With an argument, it also uses one that it has given back.
#include <errand/transport/base/block_pool.h>

#include <cstdio>
#include <cstring>

using errand::detail::BlockPool;

int main(int argc, char**) {
  constexpr size_t kBytes = 256;
  BlockPool pool;
  for (int round = 0; round < 3; ++round) {
    std::byte* block = pool.take(kBytes);
    std::memset(block, round, kBytes);
    pool.give(block, kBytes);
    if (argc > 1) std::printf("read %d\n", static_cast<int>(block[kBytes / 2]));

    // As the library's own code would take it, and give it back.
    block = pool.take(kBytes);
    errand::detail::poison({block, kBytes}, true);
    errand::detail::markForSanitizer({block, kBytes}, false);
    std::memset(block, round, kBytes);
    errand::detail::markForSanitizer({block + kBytes / 2, kBytes / 2}, true);
    pool.give(block, kBytes);
  }
  pool.trim();
}
