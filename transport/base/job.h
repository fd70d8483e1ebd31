#pragma once

#include <errand/transport/base/list.h>

namespace errand::detail {

/// Work that waits in one of a Loop's queues. Destroying it takes it out.
class Job : public Listed<Job> {
 public:
  virtual void run() = 0;

 protected:
  ~Job() = default;
};

/// Implements `Base::run()` as a call to a member function of the object that contains it.
template <class Base, class Owner, auto Method>
class Calling final : public Base {
 public:
  explicit Calling(Owner& owner) : owner_(owner) {}
  void run() override { (owner_.*Method)(); }

 private:
  Owner& owner_;
};

}  // namespace errand::detail
