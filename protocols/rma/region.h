#pragma once

#include <errand/protocols/rma/service.h>

namespace errand::detail::rma {

/// One peer's native keys to one region. Its Target owns it. Once recalled, it lasts until the peer releases
/// it or the grace time ends.
class Grant final : public Listed<Grant>, Completion {
 public:
  Grant(Target& target, Region& region, Rights rights);
  /// The keys work no more.
  ~Grant();

  /// Makes the keys, over several turns if the region is large, and then has `service` send them.
  void start(Service& service);
  const Name& region() const;
  const Terms& terms() const { return terms_; }
  const void* device() const { return device_; }
  void recall();
  /// The peer has finished with it. It ends soon, perhaps within this call.
  void release();
  /// Destroys this, and tells the region.
  void end();

 private:
  bool addKey();
  void addKeys();
  void answerWithNoKey();
  void onComplete(const Status& status) override;

  Target& target_;
  Region& region_;
  const Rights rights_;
  std::vector<std::unique_ptr<MemoryGrant>> natives_;
  Terms terms_;
  std::vector<RemoteRegion> furtherKeys_;
  uint64_t coveredBytes_ = 0;
  const void* device_;
  Service* asker_ = nullptr;
  size_t revoking_ = 0;
  bool recalled_ = false;
  Calling<Job, Grant, &Grant::addKeys> adding_{*this};
  Calling<Timer, Grant, &Grant::end> grace_{*this};
};

/// What an ExposedMemory is. Its users, services and grants, have all gone by the time that it goes.
class Region final : public Counted {
 public:
  Region(MessengerCore& core, MutableBytes bytes, const ExposeOptions& options);

  const Name& name() const { return name_; }
  MutableBytes bytes() const { return bytes_; }
  /// Why the request may not be served, if it may not.
  Status check(Kind kind, const Request& request) const;

  std::unique_ptr<Grant> grant(Target& target);
  /// The service uses the memory until it unlinks itself and calls `onUserGone`.
  void addUser(Service& service) { users_.pushBack(service); }
  /// Has the service do its atomic update as soon as no NIC can be doing one.
  void update(Service& service);
  void onUserGone();
  void onGrantGone();

  Future<> revoke();
  void revokeNow();

 private:
  class Revocation;

  ~Region() override;
  const Grant* grantWithAtomics() const;
  void makeStale();

  MessengerCore& core_;
  const Rc<Scheduler> scheduler_;
  const MutableBytes bytes_;
  const Rights rights_;
  const Name name_;
  /// Cleared for good by the first atomic that comes as a message.
  bool nativeAtomics_;
  List<Grant> grants_;
  List<Service, UserTag> users_;
  List<Service, UserTag> updates_;  // They wait for the grants with atomics to end.
  List<Revocation> revocations_;
};

}  // namespace errand::detail::rma
