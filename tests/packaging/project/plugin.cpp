// A shared object with Errand and generated code inside it, for load.cpp to open.
#include "counter.h"

extern "C" int total() {
  errand::Node node;
  node.publish("counter", node.spawn<MemoryCounter>());
  const auto counter = node.connect<Counter>(node.listen("127.0.0.1:0") + "/counter");
  return static_cast<int>(add(counter, 7).wait()->getTotal());
}
