// The owner's side of a connection.
#pragma once

#include <errand/protocols/messaging/messenger_core.h>
#include <errand/protocols/rma/wire.h>

namespace errand::detail::rma {

class Grant;
class Target;
struct UserTag;

/// One request, from its admission until its reply has left. It then destroys itself, which any of these
/// functions may bring about.
class Service final : public Listed<Service>, public Listed<UserTag>, Send, PayloadReceive::Listener, Job {
 public:
  Service(Target& target, Region& region, const Request& request);
  ~Service();

  void put(Arrival& arrival);
  void get();
  void update();
  void grant(const Terms& terms, std::vector<RemoteRegion> furtherKeys);
  /// If it has yet to send a grant of that region, it sends one with no key instead.
  void voidGrant(const Name& region);
  /// The region is revoked: it stops using the memory now.
  void stop();
  void destroy();

 private:
  MutableBytes range() const;
  void reply(const Status& status, Bytes extra = {});
  void leaveRegion();
  void onReceiveEnded(const Status& status) override;
  void onReleased() override { leaveRegion(); }
  void onFinished(const Status& status) override;
  void run() override;

  const Rc<Target> target_;
  const Rc<Region> region_;
  const Request request_;
  Reply reply_;
  Block header_;
  std::unique_ptr<PayloadReceive> incoming_;
  Status failure_;
  std::vector<RemoteRegion> furtherKeys_;
  bool grants_ = false;
};

/// This worker as the target of one peer's operations.
class Target final : public Counted {
 public:
  explicit Target(Peer& peer);

  Connection& connection() const { return peer_->connection(); }
  Loop& loop() const { return peer_->core().loop(); }
  size_t openServices() const { return openServices_; }
  size_t grants() const { return grants_.size() + released_.size(); }

  /// The region has checked the request. An error refuses it.
  Status serve(Region& region, Kind kind, const Request& request, Arrival& arrival);
  void onRelease(const Name& region);
  /// Destroys it.
  void forget(const Grant& grant);
  void close();

 private:
  friend class Service;
  ~Target() override;

  const Rc<Peer> peer_;
  List<Service> services_;
  size_t openServices_ = 0;
  std::map<uint64_t, std::unique_ptr<Grant>> grants_;        // By the region's id.
  std::map<const Grant*, std::unique_ptr<Grant>> released_;  // Until the link has revoked their keys.
};

}  // namespace errand::detail::rma
