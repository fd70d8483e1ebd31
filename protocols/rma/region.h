#pragma once

#include <errand/protocols/rma/service.h>

namespace errand::detail::rma {

/// One peer's native key to one region. Its Target owns it. Once recalled, it lasts until the peer releases
/// it or the grace time ends.
class Grant final : public Listed<Grant>, Timer {
 public:
  Grant(Target& target, Region& region, Rights rights);
  /// The key works no more.
  ~Grant();

  const Terms& terms() const { return terms_; }
  const void* device() const { return device_; }
  void recall();
  /// Destroys this, and tells the region.
  void end();

 private:
  void run() override { end(); }

  Target& target_;
  Region& region_;
  std::unique_ptr<MemoryGrant> native_;
  Terms terms_;
  const void* device_;
  bool recalled_ = false;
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
