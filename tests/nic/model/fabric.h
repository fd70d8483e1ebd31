#pragma once

#include <map>
#include <string>
#include <vector>

#include "base.h"
#include "packet.h"

namespace nic {

/// Carries packets, in order, between the processes ("nodes") of one instance, over Unix sockets.
class Fabric {
 public:
  /// A connection. Requests go from the node that dialled, and their answers come back on it.
  struct Link {
    void send(Packet packet, Bytes payload);

    Fd socket;
    uint32_t node = 0;
    bool dialled = false;
    bool awaitingRoom = false;
    std::vector<uint8_t> input;
    std::vector<uint8_t> output;
  };

  class Receiver {
   public:
    virtual void onPacket(const Packet& packet, Bytes payload, Link& from) = 0;
    virtual void onLinkLost(const Link& link) = 0;

   protected:
    ~Receiver() = default;
  };

  /// Claims a node number that no living process of the instance has.
  explicit Fabric(std::string directory);

  uint32_t node() const { return self_.node; }

  /// Null if there is no such node.
  Link* linkTo(uint32_t node);

  /// Delivers what has arrived, and says whether there was anything.
  bool receive(Receiver& receiver);

  /// Sends what the links have queued, as far as there is room.
  void flush();

  /// Sleeps until there is input, room or a wake(). These two need no lock.
  void wait(std::chrono::nanoseconds limit) const;
  void wake() const;

  /// Closes every descriptor, without disturbing a parent process that shares them.
  void abandon();

 private:
  void claimNode();
  std::string socketPath(uint32_t node) const;
  void watch(int operation, int fd, uint32_t events) const;
  Link& addLink(Fd socket);
  bool fill(Link& link);
  static void deliver(Link& link, Receiver& receiver);

  std::string directory_;
  Fd claim_;
  Fd poller_;
  Fd waker_;
  Fd listener_;
  bool callersWaiting_ = false;
  Link self_;
  std::map<int, Link> links_;  // By descriptor.
  std::map<uint32_t, Link*> dialled_;
  std::vector<uint8_t> buffer_;
};

}  // namespace nic
