// Calls from one node to another, over loopback and from one libevent loop.
#include <errand/rpc/libevent.h>

#include <cstdio>

#include "counter.h"

int main() {
  const std::unique_ptr<event_base, void (*)(event_base*)> base(event_base_new(), event_base_free);
  errand::Node server;
  errand::Node client;
  const errand::LibeventDriver serverDriver(server, base.get());
  const errand::LibeventDriver clientDriver(client, base.get());

  server.publish("counter", server.spawn<MemoryCounter>());
  const auto counter = client.connect<Counter>(server.listen("127.0.0.1:0") + "/counter");
  const auto first = add(counter, 40);
  add(counter, 2).then([&](auto reply) {
    puts((reply ? "total " + std::to_string(reply->getTotal()) : reply.error().message()).c_str());
    event_base_loopbreak(base.get());
  });
  return event_base_dispatch(base.get());
}
