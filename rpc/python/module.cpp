// errand._core, the compiled part of the Python package. docs/python.md is the manual.
#include <errand/rpc/python/actors.h>
#include <errand/rpc/python/nodes.h>

#include <pthread.h>

PYBIND11_MODULE(_core, module) {
  using namespace errand::python;
  pthread_atfork(nullptr, nullptr, Core::onFork);
  module.attr("version") = ERRAND_PYTHON_VERSION;
  bindObjects(module);
  bindSchemas(module);
  bindReaders(module);
  bindBulk(module);
  bindRefs(module);
  bindActors(module);
  Class cores = bindNodes(module);
  bindClusters(module, cores);
  bindMessaging(module, cores);
}
