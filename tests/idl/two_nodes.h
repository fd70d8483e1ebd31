#pragma once

#include <errand/rpc/errand.h>

#include <boost/test/unit_test.hpp>

/// A client and a server on loopback, driven by the test's thread.
struct TwoNodes {
  template <class T>
  errand::Ref<typename T::Implements> serve() {
    const std::string name = "actor" + std::to_string(++published);
    server.publish(name, server.spawn<T>());
    return client.connect<typename T::Implements>(address + "/" + name);
  }

  template <class Condition>
  void runUntil(Condition condition) {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!condition()) {
      if (std::chrono::steady_clock::now() > limit) BOOST_FAIL("the condition never held");
      client.progress();
      server.progress();
    }
  }

  template <class Request>
  auto call(Request&& request) {
    auto pending = request.send();
    runUntil([&] { return pending.ready(); });
    return pending.wait();
  }

  /// For methods that return `(who :Text)`.
  template <class Request>
  std::string who(Request&& request) {
    return call(request)->getWho();
  }

  template <class Request>
  bool failsAs(errand::ErrorCode code, Request&& request) {
    const auto result = call(request);
    return !result && result.error().code() == code;
  }

  errand::Node server;
  errand::Node client;
  std::string address = server.listen("127.0.0.1:0");
  int published = 0;
};
