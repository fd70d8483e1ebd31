// Everything that a worker takes from the world, so that a simulation can stand in for it.
#pragma once

#include <errand/transport/base/address.h>
#include <errand/transport/base/error.h>
#include <errand/transport/base/fd.h>
#include <errand/transport/base/system_limits.h>
#include <errand/transport/base/types.h>

#include <sys/uio.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace errand::detail {

class Loop;
class Transport;

/// A connected, non-blocking stream of bytes. Destroying it closes it.
class ByteStream : Immovable {
 public:
  /// Called from the loop for as long as the condition lasts. Either may destroy the stream.
  class Handler {
   public:
    /// There are bytes, or the end, or an error.
    virtual void onReadable() = 0;
    virtual void onWritable() = 0;

   protected:
    ~Handler() = default;
  };

  virtual ~ByteStream() = default;

  virtual Status start(Handler& handler) = 0;
  /// The bytes moved, or 0 if that would block. The end of the stream is an error.
  virtual Result<size_t> read(std::span<const iovec> into) = 0;
  virtual Result<size_t> write(std::span<const iovec> from) = 0;
  /// Whether `onWritable` is wanted. At first it is not.
  virtual void wantWritable(bool wanted) = 0;
  /// Whether `onReadable` is needed, which at first it is. If this fails, no more calls may come at all.
  virtual Status needReadable(bool /*needed*/) { return {}; }

  virtual Address localAddress() const = 0;
  virtual Address peerAddress() const = 0;
};

/// How long one address of a peer is dialled before the next is too (RFC 8305, section 5).
inline constexpr Duration kDialStagger = std::chrono::milliseconds(250);

/// Dialling in progress. Destroying it gives up.
class Dial : Immovable {
 public:
  virtual ~Dial() = default;
  /// What it waits for, and what has failed so far.
  virtual std::string describe() const { return "no answer"; }
  /// Once it has connected: the name's other addresses, less those that have failed.
  virtual std::vector<Address> otherAddresses() const { return {}; }
  /// When it had an address to dial, or kNever while it waits for DNS.
  virtual TimePoint resolvedAt() const { return {}; }
};

/// A DNS SRV record.
struct ServiceRecord {
  Address target;
  uint16_t priority = 0;
  uint16_t weight = 0;
};

/// Accepts streams until it is destroyed.
class Acceptor : Immovable {
 public:
  virtual ~Acceptor() = default;
  /// With the real port, if 0 was asked for.
  virtual Address address() const = 0;
  /// While it is paused, diallers wait in its backlog. One that has no backlog goes on accepting.
  virtual void setPaused(bool /*paused*/) {}
};

/// Comes before all else on a stream whose dialler has been told which member of a group to ask for.
struct RoutingSlip {
  /// "ERRANDTO". Neither a frame nor TLS can start so.
  static constexpr uint64_t kMagic = 0x4f54444e41525245;
  uint64_t magic = kMagic;
  uint64_t route = 0;
};
static_assert(sizeof(RoutingSlip) == 16);

class Environment : Immovable {
 public:
  using StreamCallback = std::function<void(Result<std::unique_ptr<ByteStream>>)>;
  using SortedCallback = std::function<void(Fd socket, uint64_t route)>;

  virtual ~Environment() = default;

  /// Called once, before anything but `now` and `random`. Returns the transports to which a stream can be
  /// upgraded.
  virtual std::vector<std::unique_ptr<Transport>> start(Loop& loop) = 0;

  /// For an environment that runs other loops while one sleeps. `service` takes a turn in the way that this
  /// loop's owner needs, and returns what `Loop::arm` then does. Without it, the loop is driven directly.
  virtual void setService(std::function<bool()> /*service*/) {}

  virtual TimePoint now() = 0;
  /// Unguessable, in the real world.
  virtual uint64_t random() = 0;

  /// Calls back once, from the loop. The callback may destroy the Dial.
  virtual std::unique_ptr<Dial> dial(const Address& address, StreamCallback callback) = 0;
  /// Every address of a host name. It calls back, perhaps within this call, unless the result is destroyed
  /// first. A call that is not the `last` has one family's addresses, while the other's are awaited.
  using AddressesCallback = std::function<void(Result<std::vector<Address>>, bool last)>;
  virtual std::unique_ptr<Dial> resolve(const Address& address, AddressesCallback callback) {
    callback(std::vector{address}, true);
    return nullptr;
  }
  /// The same for the SRV records of a name, with one call.
  using ServicesCallback = std::function<void(Result<std::vector<ServiceRecord>>)>;
  virtual std::unique_ptr<Dial> resolveService(const std::string& /*name*/, ServicesCallback callback) {
    callback(Error(ErrorCode::Unimplemented, "this environment has no DNS"));
    return nullptr;
  }
  /// Calls back, from the loop, with each stream. The callback must not destroy the Acceptor.
  virtual Result<std::unique_ptr<Acceptor>> listen(const Address& address, StreamCallback callback) = 0;
  /// As `listen`, but gives each socket once it has spoken, with the route on its RoutingSlip or 0.
  virtual Result<std::unique_ptr<Acceptor>> listenForGroup(const Address&, SortedCallback) {
    return noSockets();
  }
  /// Takes such a socket, whichever environment accepted it.
  virtual Result<std::unique_ptr<ByteStream>> adopt(Fd /*socket*/) { return noSockets(); }

  /// It costs a few system calls.
  virtual DescriptorRoom descriptorRoom() { return {}; }

  /// Calls the handlers of what is ready, and says whether there were any. It may leave some for the next
  /// call.
  virtual bool poll() = 0;
  /// Blocks until `descriptor()` would be readable, or a signal comes.
  virtual void sleep() = 0;
  /// Readable when there is something to poll, when the time of `wakeAt` has come, and after `wake`.
  virtual int descriptor() = 0;
  /// Waking earlier is allowed.
  virtual void wakeAt(TimePoint time) = 0;
  /// Safe from any thread and from a signal handler.
  virtual void wake() = 0;

  /// What other hosts call this one, for references to a node that listens on every interface.
  virtual std::string hostName() { return "localhost"; }
  /// The IP addresses at which other hosts may reach this one.
  virtual std::vector<std::string> interfaceAddresses() { return {}; }

  /// Whether `now` is the machine's clock, and the loop runs only when its owner runs it.
  virtual bool realTime() const { return true; }
  /// Whether time passes while the loop spins. If not, it always sleeps. Without real time, every turn of a
  /// spin calls `poll`, which can move the clock.
  virtual bool spinningTakesTime() const { return realTime(); }

 private:
  static Error noSockets() { return {ErrorCode::Unimplemented, "this environment has no sockets"}; }
};

/// The operating system: sockets, epoll, the monotonic clock and the real transports. Throws if it is refused
/// the descriptors that it needs.
std::unique_ptr<Environment> makeSystemEnvironment();

}  // namespace errand::detail
