#include <errand/transport/verbs/verbs_path.h>

#include <errand/transport/rdma/rc_queue_pair.h>
#include <errand/transport/verbs/windows.h>

#include <algorithm>
#include <cerrno>
#include <unordered_map>

namespace errand::detail {
namespace {

constexpr int kPollBatch = 16;

class VerbsQueuePair;
/// By their numbers.
using QueuePairs = std::unordered_map<uint32_t, VerbsQueuePair*>;

ibv_sge entryOf(const Segment& segment) {
  return {reinterpret_cast<uintptr_t>(segment.data), segment.sizeBytes, segment.localKey};
}

/// `entries` has room for two.
ibv_send_wr requestFor(const Work& work, uint64_t number, ibv_sge* entries) {
  const bool prepared = work.kind == Work::Kind::Prepared;
  ibv_send_wr request = prepared ? *reinterpret_cast<const ibv_send_wr*>(work.remoteAddress) : ibv_send_wr{};
  request.wr_id = number;
  request.sg_list = entries;
  // To some devices a length of 0 means 2 GiB.
  for (const Segment& segment : {work.first, work.second}) {
    if (segment.sizeBytes > 0) entries[request.num_sge++] = entryOf(segment);
  }
  request.send_flags = (work.signalled ? IBV_SEND_SIGNALED : 0) | (work.fenced ? IBV_SEND_FENCE : 0) |
                       (work.inlined ? IBV_SEND_INLINE : 0);
  if (prepared) return request;
  if (work.kind == Work::Kind::Send) {
    request.opcode = IBV_WR_SEND;
  } else if (work.kind != Work::Kind::Atomic) {
    request.opcode = work.kind == Work::Kind::Read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    request.wr.rdma = {work.remoteAddress, work.remoteKey};
  } else if (work.update.operation == AtomicUpdate::Operation::Add) {
    request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
    request.wr.atomic = {work.remoteAddress, work.update.operand, 0, work.remoteKey};
  } else {
    request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
    request.wr.atomic = {work.remoteAddress, work.update.expected, work.update.operand, work.remoteKey};
  }
  return request;
}

class VerbsQueuePair final : public RcQueuePair {
 public:
  VerbsQueuePair(DeviceContext& context, SendQueue& sendQueue, const Route& route, QueuePairs& all,
                 WindowPool& windows)
      : RcQueuePair(context, sendQueue, route), all_(all), windows_(windows) {}
  ~VerbsQueuePair() override {
    all_.erase(number());
    pair_.reset();
    for (Slot* slot : ownBuffers_) context_.receives().slots().giveBack(slot);
  }

  /// Without a shared receive queue, it has one of its own.
  Status open(ibv_cq* sends, ibv_cq* receives, ibv_srq* shared) {
    ibv_qp_init_attr_ex attributes{};
    attributes.send_cq = sends;
    attributes.recv_cq = receives;
    attributes.srq = shared;
    attributes.cap.max_send_wr = SendQueue::kDepth;
    attributes.cap.max_send_sge = 2;
    attributes.qp_type = IBV_QPT_RC;
    attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
    attributes.pd = context_.memory().get();
    if (shared == nullptr) {
      attributes.cap.max_recv_wr = context_.receives().buffersPerLink();
      attributes.cap.max_recv_sge = 1;
      ownBuffers_.reserve(attributes.cap.max_recv_wr);
    }
    Status status = create(attributes);
    if (status) status = prepare(pair_->qp_num);
    if (!status) return status;
    all_[number()] = this;
    while (ownBuffers_.size() < attributes.cap.max_recv_wr)
      postReceive(ownBuffers_.emplace_back(context_.receives().slots().take()));
    return sendQueue_.status();
  }

  void postReceive(Slot* slot) {
    ibv_sge entry = entryOf({slot->data, Slot::kBytes, slot->localKey});
    ibv_recv_wr request{reinterpret_cast<uintptr_t>(slot), nullptr, &entry, 1};
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_recv(pair_.get(), &request, &refused))
      sendQueue_.fail(systemError("ibv_post_recv", error));
  }

  Binder* binder() override {
    if (!binder_ && windows_.available()) binder_ = std::make_shared<WindowBinder>(windows_, sendQueue_);
    return binder_.get();
  }

  void onCompleted(uint64_t number) {
    sendQueue_.onCompleted(number);
    if (binder_) binder_->onCompleted();
  }

  uint64_t post(uint64_t begin, uint64_t end) override {
    ibv_send_wr requests[SendQueue::kDepth];
    ibv_sge entries[SendQueue::kDepth][2];
    for (uint64_t i = 0; i < end - begin; ++i) {
      requests[i] = requestFor(sendQueue_.work(begin + i), begin + i, entries[i]);
      if (i > 0) requests[i - 1].next = &requests[i];
    }
    ibv_send_wr* refused = requests;
    const int error = ibv_post_send(pair_.get(), requests, &refused);
    if (error == 0) [[likely]]
      return end;
    sendQueue_.fail(Error(ErrorCode::Disconnected, systemError("ibv_post_send", error).message()));
    return begin + (refused - requests);
  }

 private:
  Status create(const ibv_qp_init_attr_ex& attributes) {
    // No call tells a device's limit. The first figure fills four 64-byte blocks of a ConnectX. The second is
    // Broadcom's, whose provider refuses more without setting errno.
    for (const uint32_t inlineBytes : {216, 96, 56, 0}) {
      errno = EINVAL;
      ibv_qp_init_attr_ex attempt = attributes;
      attempt.cap.max_inline_data = maxInlineBytes_ = inlineBytes;
      pair_.reset(ibv_create_qp_ex(context_.device().context.get(), &attempt));
      if (pair_) break;
    }
    if (!pair_) return pinningError("creating a queue pair", errno);
    // The device context passes its events on.
    pair_->qp_context = &sendQueue_;
    return {};
  }

  Status modify(const ibv_qp_attr& attributes, int mask, std::string_view action) override {
    return modifyQp(pair_.get(), attributes, mask, action);
  }

  Owned<ibv_qp> pair_;
  QueuePairs& all_;
  WindowPool& windows_;
  std::shared_ptr<WindowBinder> binder_;
  std::vector<Slot*> ownBuffers_;
};

class VerbsPath final : public DataPath {
 public:
  explicit VerbsPath(DeviceContext& context) : context_(context), windows_(context) {}

  Status open() {
    ibv_context* verbs = context_.device().context.get();
    sends_.reset(ibv_create_cq(verbs, context_.sendCapacity(), nullptr, context_.channel(),
                               context_.completionVector()));
    if (sends_)
      receives_.reset(ibv_create_cq(verbs, context_.receiveCapacity(), nullptr, context_.channel(),
                                    context_.completionVector()));
    if (!receives_) return pinningError("creating a completion queue", errno);
    if (context_.receives().mode() == ReceivePool::Mode::PerLink) return {};
    ibv_srq_init_attr attributes{nullptr, {context_.receiveCapacity(), 1, 0}};
    shared_.reset(ibv_create_srq(context_.memory().get(), &attributes));
    return shared_ ? Status() : pinningError("creating a shared receive queue", errno);
  }

  Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) override {
    auto queuePair = std::make_unique<VerbsQueuePair>(context_, sendQueue, route, queuePairs_, windows_);
    if (Status status = queuePair->open(sends_.get(), receives_.get(), shared_.get()); !status)
      return status.error();
    return std::unique_ptr<QueuePair>(std::move(queuePair));
  }

  bool hasWindows() const override { return windows_.available(); }

  Status postReceives(std::span<Slot* const> slots) override {
    ibv_recv_wr requests[ReceivePool::kBatch];
    ibv_sge entries[ReceivePool::kBatch];
    while (!slots.empty()) {
      const size_t count = std::min(slots.size(), std::size(requests));
      for (size_t i = 0; i < count; ++i) {
        entries[i] = entryOf({slots[i]->data, Slot::kBytes, slots[i]->localKey});
        requests[i] = {reinterpret_cast<uintptr_t>(slots[i]), i + 1 < count ? &requests[i + 1] : nullptr,
                       &entries[i], 1};
      }
      ibv_recv_wr* refused = nullptr;
      if (const int error = ibv_post_srq_recv(shared_.get(), requests, &refused)) {
        return systemError("ibv_post_srq_recv", error);
      }
      slots = slots.subspan(count);
    }
    return {};
  }

  bool pollSends() override {
    ibv_wc completions[kPollBatch];
    const int count = poll(sends_.get(), completions);
    for (const ibv_wc& completion : std::span(completions, count)) {
      if (VerbsQueuePair* queuePair = queuePairOf(completion)) queuePair->onCompleted(completion.wr_id);
    }
    return count > 0;
  }

  bool pollReceives() override {
    if (!peekReceives()) return false;
    while (nextArrival_ < arrivalCount_) {
      const ibv_wc& completion = arrivals_[nextArrival_++];
      auto* slot = reinterpret_cast<Slot*>(completion.wr_id);
      // A send's completion may say why the queue pair has failed.
      while (completion.status == IBV_WC_WR_FLUSH_ERR && pollSends()) {
      }
      VerbsQueuePair* queuePair = queuePairOf(completion);
      const bool good = completion.status == IBV_WC_SUCCESS && queuePair != nullptr;
      // A write with immediate data takes a buffer too, and leaves in it what another peer sent.
      const size_t sizeBytes = good && completion.opcode == IBV_WC_RECV ? completion.byte_len : 0;
      if (shared_) {
        context_.onReceived(good ? &queuePair->sendQueue() : nullptr, {slot->data, sizeBytes}, slot);
      } else if (good) {
        const uint32_t number = completion.qp_num;
        if (SendQueue::Owner* owner = queuePair->sendQueue().owner())
          owner->onPacket({slot->data, sizeBytes});
        if (queuePairs_.contains(number)) queuePair->postReceive(slot);
      }
    }
    return true;
  }

  bool arm() override {
    for (ibv_cq* queue : {sends_.get(), receives_.get()}) {
      if (const int error = ibv_req_notify_cq(queue, 0))
        context_.fail(systemError("ibv_req_notify_cq", error));
    }
    // What came before that raises no event.
    return !pollSends() && !peekReceives();
  }

 private:
  int poll(ibv_cq* queue, ibv_wc* completions) {
    const int count = ibv_poll_cq(queue, kPollBatch, completions);
    if (count < 0) [[unlikely]]
      context_.fail(Error(ErrorCode::Failed, "a completion queue cannot be polled"));
    return std::max(count, 0);
  }

  bool peekReceives() {
    if (nextArrival_ == arrivalCount_) {
      nextArrival_ = 0;
      arrivalCount_ = poll(receives_.get(), arrivals_);
    }
    return arrivalCount_ > 0;
  }

  /// Also fails the send queue, if the completion tells of an error.
  VerbsQueuePair* queuePairOf(const ibv_wc& completion) {
    const auto found = queuePairs_.find(completion.qp_num);
    if (found == queuePairs_.end()) return nullptr;
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
      found->second->sendQueue().fail(completionError(completion.status));
    return found->second;
  }

  DeviceContext& context_;
  Owned<ibv_cq> sends_;
  Owned<ibv_cq> receives_;
  Owned<ibv_srq> shared_;
  WindowPool windows_;
  QueuePairs queuePairs_;
  ibv_wc arrivals_[kPollBatch];
  int arrivalCount_ = 0;
  int nextArrival_ = 0;
};

Result<std::unique_ptr<DataPath>> createPath(DeviceContext& context) {
  auto path = std::make_unique<VerbsPath>(context);
  if (Status status = path->open(); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

}  // namespace

const DataPathKind& verbsDataPath() {
  static constexpr DataPathKind kKind{"verbs", [](const Device&) { return Status(); }, createPath};
  return kKind;
}

}  // namespace errand::detail
