// Awaits of the messaging API as users write them, none of which g++ 12 may miscompile.
#include <errand/protocols/messaging.h>

using namespace errand;

Task<> awaitEach(Messenger& messenger, Endpoint peer, Message& message, MemoryKey key, MutableBytes bytes) {
  (void)co_await messenger.receiveTag({.tag = 1, .from = peer}, bytes);
  (void)co_await peer.sendTag(1, bytes, {.sync = true});
  (void)co_await peer.pull().timeout(std::chrono::seconds(1));
  (void)co_await peer.fetchAtomic(key, 0, {Atomic::Add, 1});
  (void)co_await message.keep();
  (void)co_await message.receive(bytes);
}
