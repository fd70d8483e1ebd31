#pragma once

#include <errand/protocols/messenger.h>
#include <errand/protocols/receive/arrival.h>

#include <map>

namespace errand::detail {

/// Takes each active message to its handler, or to its endpoint's queue.
class ActiveMessages final : MessageHandler, Immovable {
 public:
  explicit ActiveMessages(MessengerCore& core);
  ~ActiveMessages();

  static Error badHandlerId(uint32_t handlerId);
  static Status check(const ReceiverName& name);

  /// Null removes the handler, which may be running. These throw if the id or the name is bad.
  void set(uint32_t handlerId, Messenger::Handler handler);
  void set(const ReceiverName& name, Messenger::Handler handler);
  /// Only once no message can come.
  void clear();

 private:
  class Registered;
  using Name = std::pair<uint64_t, std::string_view>;  // The text belongs to the registered.

  void onMessage(Arrival& arrival) override;
  void onNamed(Arrival& arrival);

  MessengerCore& core_;
  std::map<uint32_t, Rc<Registered>> numbered_;
  std::map<Name, Rc<Registered>> named_;
};

}  // namespace errand::detail
