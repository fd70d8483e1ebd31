#include <errand/protocols/messaging/posted_receive.h>

#include <errand/protocols/messaging/messenger_core.h>
#include <errand/protocols/payload/fetcher.h>
#include <errand/protocols/payload/local_source.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {

/// What a receive needs if it has options, or if it takes more than one copy.
struct PostedReceive::Transfer {
  explicit Transfer(PostedReceive& receive) : blocks(receive.scheduler()->loop().blocks()), job(receive) {}

  BlockPool& blocks;
  Rc<Peer> from;
  uint64_t sizeBytes = 0;
  // A payload receive may not run user code, so its pieces and its ending wait here for the job.
  std::function<void(uint64_t, uint64_t)> onFragment;
  std::vector<std::pair<uint64_t, uint64_t>> fragments;
  std::optional<Status> ending;
  Calling<Job, PostedReceive, &PostedReceive::reportFragments> job;
  std::unique_ptr<PayloadSource> incoming;
  std::unique_ptr<Fetcher> toDevice;
};

void PostedReceive::DeleteTransfer::operator()(Transfer* transfer) const {
  transfer->blocks.destroy(transfer);
}

void PostedReceive::applyOptions(const ReceiveOptions* options) {
  transfer_.reset(scheduler()->make<Transfer>(*this));
  if (options != nullptr) {
    transfer_->onFragment = options->onFragment;
    if (options->memory != nullptr) into_ = Destination(into_, *options->memory);
  }
  if (into_.kind() == nullptr || into_.kind()->asDevice() == nullptr) return;
  BulkData destination(into_);
  prepareDestination(scheduler()->loop(), destination);
  transfer_->toDevice =
      std::make_unique<Fetcher>(scheduler()->loop(), std::move(destination), static_cast<Listener&>(*this));
}

void PostedReceive::startTransfer(Peer& from, Payload payload) {
  if (!transfer_) applyOptions(nullptr);
  Transfer& transfer = *transfer_;
  Loop& loop = scheduler()->loop();
  transfer.from = Rc(&from);
  transfer.sizeBytes = payload.size();
  if (const Status status = payload.incoming ? checkHostMemory(loop, into_) : Status(); !status)
    payload.incoming->abort(status.error());
  if (!payload.incoming && !transfer.toDevice) return copyWhole(payload.whole);
  transfer.incoming = std::move(payload.incoming);
  if (!transfer.incoming) {
    // The payload is lent for this call, and a device's copy takes longer.
    Result<Buffer> copy = loop.buffers().allocatePrivate(payload.whole.size());
    if (!copy) return onReceiveEnded(copy.status());
    copyBytes(copy->data(), payload.whole);
    transfer.incoming = std::make_unique<LocalSource>(loop, Attachment{*std::move(copy), true});
    from.core().track(*this);
  } else if (transfer.incoming->ended()) {
    return onReceiveEnded(Status(transfer.incoming->status()));
  } else if (transfer.toDevice) {
    // The end of the connection ends the source, and must not cut short the copy of what has arrived.
    from.core().track(*this);
  } else {
    from.track(*this);
  }
  if (transfer.toDevice) return transfer.toDevice->start(*transfer.incoming);
  transfer.incoming->setListener(this);
  transfer.incoming->receive(into_);
}

void PostedReceive::copyWhole(Bytes payload) {
  const Bytes bytes = payload.first(std::min(payload.size(), into_.size()));
  const Status status = DestinationCursor(into_).copy(bytes);
  if (status && !bytes.empty()) onReceiveProgress(0, bytes.size());
  onReceiveEnded(status);
}

void PostedReceive::cancel(const Error& why, Urgency urgency) {
  if (done()) return;
  if (transfer_->incoming) {
    const Error error(why.code(), concat("the receive ended: ", why.message()));
    transfer_->toDevice ? transfer_->toDevice->abort(error, urgency)
                        : transfer_->incoming->abort(error, urgency);
  }
  // Fragments that are still to be reported never will be.
  if (urgency == Urgency::Now && !done()) end(*transfer_->ending);
}

void PostedReceive::onReceiveProgress(uint64_t offset, uint64_t sizeBytes) {
  if (!transfer_->onFragment) return;
  // A worker that has gone has no loop to wait for, and no connection that user code could disturb.
  if (scheduler()->finished()) return scheduler()->guarded([&] { transfer_->onFragment(offset, sizeBytes); });
  transfer_->fragments.emplace_back(offset, sizeBytes);
  scheduler()->post(transfer_->job);
}

void PostedReceive::onReceiveEnded(const Status& status) {
  if (transfer_->job.linked()) {
    transfer_->ending = status;
    transfer_->from->core().track(*this);
  } else {
    end(status);
  }
  transfer_->toDevice.reset();
  transfer_->incoming.reset();
}

void PostedReceive::reportFragments() {
  const Rc<Operation> self(this);
  for (const auto& piece : std::exchange(transfer_->fragments, {})) {
    if (done()) return;
    scheduler()->guarded([&] { transfer_->onFragment(piece.first, piece.second); });
  }
  if (transfer_->ending && !transfer_->job.linked()) end(*transfer_->ending);
}

void PostedReceive::end(const Status& status) {
  const uint64_t sizeBytes = transfer_->sizeBytes;
  if (status && sizeBytes <= into_.size()) return finish();
  const Error error =
      status ? withSize(tooLarge(sizeBytes, "the receive buffer", into_.size()), sizeBytes) : status.error();
  finish(
      error.withContext(concat("message from ", transfer_->from->name())).withDelivery(Delivery::Delivered));
}

}  // namespace errand::detail
