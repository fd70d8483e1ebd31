#pragma once

#include <errand/rpc/driver.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>

namespace errand {

/// Runs a node or a worker from the host's `io_context`, for as long as it and this exist. It waits as
/// `Options::waiting` says, and gives way to the host's own handlers after each turn or slice of a spin. It
/// must be destroyed before the context.
class AsioDriver {
 public:
  AsioDriver(Drivable auto& driven, boost::asio::io_context& context)
      : AsioDriver(driven, context.get_executor()) {}
  /// If several threads run the context, give a strand, and use the node and this only from that.
  AsioDriver(Drivable auto& driven, const boost::asio::any_io_executor& executor)
      : driver_(driven, [this] { runSoon(); }), readable_(executor) {
    boost::system::error_code problem;
    if (readable_.assign(driver_.descriptor(), problem); problem)
      throw Exception(ErrorCode::Failed, "Asio cannot watch Errand's descriptor: " + problem.message());
    watch();
    runSoon();
  }

 private:
  struct Borrowed : boost::asio::posix::stream_descriptor {
    using basic_stream_descriptor::basic_stream_descriptor;
    ~Borrowed() { release(); }
  };

  void watch() {
    readable_.async_wait(Borrowed::wait_read,
                         [this, alive = std::weak_ptr(alive_)](const boost::system::error_code& problem) {
                           if (problem || alive.expired() || driver_.finished()) return;
                           watch();
                           driver_.service();
                         });
  }

  void runSoon() {
    if (std::exchange(posted_, true)) return;
    boost::asio::post(readable_.get_executor(), [this, alive = std::weak_ptr(alive_)] {
      if (alive.expired()) return;
      posted_ = false;
      if (driver_.finished()) return readable_.cancel();
      driver_.service();
    });
  }

  // Asio cannot take back a handler that is queued, so each asks whether this is still here.
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  bool posted_ = false;
  detail::Driver driver_;
  Borrowed readable_;
};

}  // namespace errand
