// TCP and Unix sockets as byte streams.
#pragma once

#include <errand/transport/environment.h>
#include <errand/transport/loop.h>
#include <errand/transport/system/poller.h>

namespace errand::detail {

/// `socket` is connected and non-blocking.
std::unique_ptr<ByteStream> makeSocketStream(Loop& loop, Poller& poller, Fd socket);

/// Dials the addresses that a name has, staggered by kDialStagger, and takes the first that connects.
std::unique_ptr<Dial> dialSocket(Loop& loop, Poller& poller, const Address& address,
                                 Environment::StreamCallback callback);

/// Blocks while it resolves a name.
Result<std::unique_ptr<Acceptor>> listenOnSocket(Loop& loop, Poller& poller, const Address& address,
                                                 Environment::StreamCallback callback);
/// The same, giving bare sockets.
using SocketCallback = std::function<void(Result<Fd>)>;
Result<std::unique_ptr<Acceptor>> acceptSockets(Loop& loop, Poller& poller, const Address& address,
                                                SocketCallback callback);
/// See `Environment::listenForGroup`.
Result<std::unique_ptr<Acceptor>> sortSockets(Loop& loop, Poller& poller, const Address& address,
                                              Environment::SortedCallback callback);

}  // namespace errand::detail
