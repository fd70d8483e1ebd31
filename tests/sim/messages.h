// What tags and active messages share: endpoints, sending, and taking a payload.
#pragma once

#include "activity.h"
#include "lent.h"

namespace workload {

/// A machine's endpoints by id. Closed ones too, since pushed messages outlast their connection.
using KnownEndpoints = std::map<uint64_t, errand::Endpoint>;

/// The one that this machine dialled, which it dials again once it has closed; or, at times, one that it
/// accepted from that host.
errand::Endpoint endpointTo(Machine& machine, size_t toHost);
size_t hostOf(const Machine& machine, const errand::Endpoint& endpoint);

/// Sees an operation to its end, and takes back its memory then. At random it sets a timeout, cancels it or
/// drops it. `done` hears the result, if it is taken, and whether the operation was interfered with.
void watch(Machine& machine, Entry& entry, errand::Future<> future, std::shared_ptr<Lent> lent,
           bool interfere, std::function<void(const errand::Status&, bool interfered)> done);

/// A message that has been sent. Its entry has run once its payload has been accepted.
struct Letter {
  Entry& entry;
  size_t sizeBytes;
  bool probe;
  errand::SendOptions options{};
  /// The receiver has been shown it.
  bool seen = false;
  /// The receiver has begun to take its payload.
  bool accepted = false;
  /// The receiver, or its absence, has given the sender a reason to fail.
  bool spurned = false;
};

class Messages : public Activity {
 public:
  using Activity::Activity;

  /// On a network that loses no connection, whatever was sent has been seen.
  void check() override;

 protected:
  using Send = std::function<errand::Future<>(const errand::Source&, const errand::SendOptions&)>;

  Letter& open(const char* kind, const Machine& machine, size_t toHost, size_t sizeBytes, bool probe = false);
  void send(Machine& machine, Letter& letter, const Send& start);
  /// The sender of a sync message has been told that it was accepted.
  virtual void checkSync(Letter& letter) = 0;

  /// Decides on a payload in one of the ways that there are. `lent` is whether a handler has it on loan.
  void decide(Machine& machine, Letter& letter, errand::Message& message, bool lent);
  /// Checks the end of a receive into `lent`.
  void received(const Machine& machine, Letter& letter, const errand::Status& status, Lent& lent,
                bool interfered);
  Letter& letter(uint64_t id) { return letters_.at(id); }

 private:
  void receive(Machine& machine, Letter& letter, errand::Message& message);
  void verify(const Machine& machine, Letter& letter, const errand::Result<errand::Bytes>& got,
              size_t sizeBytes);

  std::map<uint64_t, Letter> letters_;
};

}  // namespace workload
