#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/protocols/rma/wire.h>

namespace errand::detail::rma {

/// Sends a Recall or a Release, which is the region's name and gets no answer.
inline void sendNotice(Connection& connection, Kind kind, const Name& region) {
  struct Notice final : Send {
    void onFinished(const Status&) override { delete this; }
    Name name;
  };
  auto* notice = new Notice;
  notice->name = region;
  notice->handler = static_cast<uint16_t>(kind);
  notice->header = bytesOf(notice->name);
  connection.outbox().send(*notice);
}

}  // namespace errand::detail::rma
