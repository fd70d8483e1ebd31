#include <errand/transport/rdma/window.h>

#include <errand/transport/rdma/send_queue.h>

namespace errand::detail {

Window::Window(KeyLedger& ledger, std::vector<Pinned> pieces, Rights rights)
    : ledger_(ledger), pieces_(std::move(pieces)), key_{.rights = rights} {
  for (const Pinned& piece : pieces_) key_.sizeBytes += piece.bytes.size();
  ++ledger_.pendingBinds;
}

void Window::releaseFrames() {
  if (std::exchange(holdsFrames_, false) && --ledger_.pendingBinds == 0) ledger_.messageQueue->wake();
}

void Window::markGone() {
  releaseFrames();
  gone_ = true;
  pieces_.clear();
  ledger_.messageQueue->wake();
}

}  // namespace errand::detail
