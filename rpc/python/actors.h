// Actors whose handlers are Python methods.
#pragma once

#include <errand/rpc/python/values.h>

namespace errand::python {

/// A handler starts within the turn, as one in C++ does, so that the replies of a turn share their system
/// calls. It gets an asyncio task of its own once it waits.
class PythonActor : public DynamicActor {
 public:
  /// What errand._support.prepare has found out about the object.
  struct Setup;

  /// Under the lock. The node's actor for this object, spawned if there is none. One that is not `owned`
  /// stays until it is stopped.
  static PythonActor& of(const std::shared_ptr<Core>& core, py::handle object, bool owned, AnyLocal& local,
                         SaturatingDuration lease = kForever);

  PythonActor(Core& core, std::shared_ptr<Setup> setup);
  ~PythonActor() override;

  AnyRef ref() const { return self<AnyInterface>(); }
  Type& type() const;

 private:
  Task<> handle(DynamicCall call) override;
  py::object begin(DynamicCall call);
  void run(const py::object& served, const capnp::_::StructReader& params);

  Core& core_;
  const std::shared_ptr<Setup> setup_;
  /// The hold on an owned actor that has since been published or spawned.
  AnyLocal kept_;
};

void bindActors(py::module_& module);

}  // namespace errand::python
