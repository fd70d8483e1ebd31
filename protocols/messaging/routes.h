#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/protocols/worker.h>

#include <map>

namespace errand::detail {

/// Takes each active message to its handler, or to its endpoint's queue.
class Routes final : MessageHandler, Immovable {
 public:
  explicit Routes(WorkerCore& core);
  ~Routes();

  static Error badHandlerId(uint32_t handlerId);
  static Status check(const ReceiverName& name);

  /// Null removes the handler, which may be running. These throw if the id or the name is bad.
  void set(uint32_t handlerId, Worker::Handler handler);
  void set(const ReceiverName& name, Worker::Handler handler);
  /// Only once no message can come.
  void clear();

 private:
  class Route;
  using Name = std::pair<uint64_t, std::string_view>;  // The text belongs to the route.

  void onMessage(Arrival& arrival) override;
  void onNamed(Arrival& arrival);

  WorkerCore& core_;
  std::map<uint32_t, Rc<Route>> numbered_;
  std::map<Name, Rc<Route>> named_;
};

}  // namespace errand::detail
