#include <errand/protocols/messaging/sending.h>

#include <errand/protocols/payload/checks.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {
namespace {

Error withPeer(const Peer& peer, const Error& error) {
  const char* outcome = error.delivery() == Delivery::NotDelivered ? " not delivered" : "";
  return error.withContext(concat("message to ", peer.name(), outcome));
}

Status checkRoom(Peer& peer, uint64_t sizeBytes, bool copy) {
  const Options& options = peer.core().loop().options();
  const Outbox& outbox = peer.connection().outbox();
  if (outbox.queuedMessages() >= options.maxQueuedCalls) {
    return Error(ErrorCode::Overloaded,
                 concat("the endpoint has reached maxQueuedCalls (", options.maxQueuedCalls, ")"));
  }
  // One message may be of any size.
  const uint64_t usedBytes = std::max(outbox.queuedBytes(), copy ? peer.copiedBytes() : 0);
  if (usedBytes == 0 ||
      (usedBytes < options.maxQueuedBytes && sizeBytes <= options.maxQueuedBytes - usedBytes))
    return {};
  return Error(ErrorCode::Overloaded,
               concat("the endpoint has reached maxQueuedBytes (", formatBytes(options.maxQueuedBytes), ")"));
}

/// Keeps itself alive for as long as the outbox has it, which can be after its result has been given.
class Sending : public MessagingOperation, Send {
 public:
  Sending(Scheduler* scheduler, Peer& peer) : MessagingOperation(scheduler), peer_(&peer) {}

  void start(uint16_t id, Bytes headerBytes, const Source& source, const SendOptions& options) {
    handler = id;
    sync = options.sync;
    protocol = options.protocol;
    payload = options.memory != nullptr ? Source(source, *options.memory) : source;
    Status status = checkHostMemory(scheduler()->loop(), payload);
    if (status && options.copy) status = copyPayload();
    if (!status) return finish(withPeer(*peer_, status.error().withDelivery(Delivery::NotDelivered)));
    if (!headerBytes.empty()) header_ = Block(scheduler()->loop().blocks(), headerBytes.size());
    copyBytes(header_.data(), headerBytes);
    header = header_.bytes();

    retain();
    ++peer_->core().openSends();
    peer_->copiedBytes() += copy_.size();
    peer_->connection().outbox().send(*this);
    if (done()) return;
    if (!options.copy || options.sync) return peer_->track(*this);
    detached_ = true;
    finish();
  }

  // A cancel waits for the peer to say whether it came in time, for up to the grace time. A timeout does not.
  void cancel(const Error& why, Urgency urgency) override {
    if (cancelled_) cancelled_ = why;
    impatient_ |= urgency == Urgency::Now || why.code() != ErrorCode::Cancelled;
    peer_->connection().outbox().withdraw(*this, urgency);
    if (done()) return;
    if (!impatient_) return expireAfter(scheduler()->loop().options().graceTime);
    if (!usesMemory()) finish(withPeer(*peer_, cancelled_.error().withDelivery(delivery())));
  }

 private:
  Status copyPayload() {
    Result<Buffer> buffer = scheduler()->loop().buffers().allocatePrivate(payload.size());
    if (!buffer) return buffer.error();
    if (Status status = SourceCursor(payload).copy(buffer->bytes()); !status) return status;
    copy_ = *std::move(buffer);
    payload = copy_.bytes();
    return {};
  }

  void onReleased() override {
    if (impatient_) expireAfter(Duration(0));
  }

  void onFinished(const Status& status) override {
    if (status) {
      finish();
    } else if (detached_) {
      peer_->onCopyFailed(withPeer(*peer_, status.error()));
    } else {
      const bool askedFor = !cancelled_ && status.error().code() == ErrorCode::Cancelled;
      finish(withPeer(*peer_, askedFor ? cancelled_.error().withDelivery(delivery()) : status.error()));
    }
    --peer_->core().openSends();
    peer_->copiedBytes() -= std::exchange(copy_, {}).size();
    release();
  }

  const Rc<Peer> peer_;
  Block header_;
  Buffer copy_;
  Status cancelled_;
  bool impatient_ = false;
  bool detached_ = false;
};

}  // namespace

Future<> failedSend(Peer& peer, const Error& error) {
  return failedFuture<void>(peer.scheduler(), withPeer(peer, error));
}

Future<> sendTracked(Peer& peer, uint16_t handler, Bytes header, const Source& payload,
                     const SendOptions& options) {
  if (!peer.canSend()) return failedSend(peer, peer.whyNotSend());
  if (Status status = checkRoom(peer, header.size() + payload.size(), options.copy); !status)
    return failedSend(peer, status.error());
  auto operation = makeOperation<Sending>(&peer.scheduler(), peer);
  operation->start(handler, header, payload, options);
  if (operation->done() && operation->status()) return {peer.scheduler(), {}};
  return Future<>(std::move(operation));
}

}  // namespace errand::detail
