// The parts of the module that add to the class of cores.
#pragma once

#include <errand/rpc/python/core.h>

namespace errand::python {

std::vector<std::string> toStrings(py::handle texts);
/// Under the lock. For a reference whose schema has come from a peer.
py::object toRef(const std::shared_ptr<Core>& core, const DynamicRef& ref);

Class bindNodes(py::module_& module);
void bindClusters(py::module_& module, Class& cores);
void bindMessaging(py::module_& module, Class& cores);

}  // namespace errand::python
