// The event loops that have drivers, behind one interface.
#pragma once

#include <errand/rpc/driver.h>

namespace errand::test {

class HostLoop {
 public:
  static std::unique_ptr<HostLoop> make(std::string_view name);

  /// Aborts if a driver has left anything in the loop.
  virtual ~HostLoop() = default;

  /// The driver.
  virtual std::shared_ptr<void> drive(Node& node) = 0;
  virtual std::shared_ptr<void> drive(Worker& worker) = 0;

  /// Sets the host's one timer, which keeps the loop running until it has fired.
  virtual void after(std::chrono::milliseconds delay, std::function<void()> callback) = 0;
  /// Until `stop`, or until nothing is left to wait for.
  virtual void run() = 0;
  /// Sleeps until something happens, and handles it.
  virtual void runOnce() = 0;
  virtual void stop() = 0;
};

}  // namespace errand::test

/// Heads a body that runs as one test for each loop, and sees that loop as `host` and its name as `hostName`.
#define ERRAND_TEST_UNDER_EACH_LOOP(name, Fixture)                                      \
  struct name##_body : Fixture {                                                        \
    void runUnder(const std::string& loop) { body(*HostLoop::make(loop), loop); }       \
    void body(HostLoop& host, const std::string& hostName);                             \
  };                                                                                    \
  BOOST_FIXTURE_TEST_CASE(name##_under_libevent, name##_body) { runUnder("libevent"); } \
  BOOST_FIXTURE_TEST_CASE(name##_under_asio, name##_body) { runUnder("asio"); }         \
  BOOST_FIXTURE_TEST_CASE(name##_under_libuv, name##_body) { runUnder("libuv"); }       \
  void name##_body::body(HostLoop& host, [[maybe_unused]] const std::string& hostName)
