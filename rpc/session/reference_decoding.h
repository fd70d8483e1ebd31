#pragma once

#include <errand/rpc/message/arriving_message.h>

namespace errand::detail {

class Session;

/// The references of a message that came over a session. Taking them takes holds on the sender's owned
/// actors. An entry that makes no sense gives a broken reference.
class SessionReferences : public ReferenceSource {
 public:
  explicit SessionReferences(Session& from);
  ~SessionReferences() override;

  ReferenceTable take(Bytes encoded) override;

 protected:
  const Rc<Session> session_;
};

}  // namespace errand::detail
