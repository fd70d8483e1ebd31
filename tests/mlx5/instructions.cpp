// Posts and completes 64-byte sends on a queue pair that is connected to itself, either as mlx5-rc does or
// with ibv_post_send and ibv_poll_cq. The script `instructions` counts what the functions named `counted`
// execute.
#include <errand/transport/mlx5/queue_table.h>
#include <errand/transport/mlx5/receive_queue.h>
#include <errand/transport/rdma/send_queue.h>

#include <cstdio>

#include "bare_device.h"

namespace errand::test {
namespace {

using namespace detail;

constexpr uint32_t kMessageBytes = 64;
constexpr uint32_t kSignalInterval = SendQueue::kOwnEntries;
constexpr uint32_t kSendBlocks = 256;

/// What both ways share: a thread domain, and a receiver that is not counted.
class Loopback : public BareDevice {
 public:
  Loopback() {
    ibv_td_init_attr threadAttributes{};
    thread_.reset(created(ibv_alloc_td(context, &threadAttributes), "ibv_alloc_td"));
    ibv_parent_domain_init_attr parentAttributes{};
    parentAttributes.pd = domain.get();
    parentAttributes.td = thread_.get();
    parent_.reset(created(ibv_alloc_parent_domain(context, &parentAttributes), "ibv_alloc_parent_domain"));
    receives_.open(context, nullptr, kSignalInterval, 64).value();
    shared_.open(mlx5::layoutOf(sharedQueue_.get()).value(), Mlx5ReceiveQueue::List);
    for (uint32_t i = 0; i < kSignalInterval; ++i) shared_.post({&slotPointer_, 1});
  }

  ibv_comp_channel* channel() const { return channel_.get(); }

  Owned<ibv_qp> connect(ibv_cq* sends, ibv_qp_cap capacity) {
    ibv_qp_init_attr wanted{nullptr, sends, receives_.get(), sharedQueue_.get(), capacity, IBV_QPT_RC, 0};
    Owned<ibv_qp> pair(created(ibv_create_qp(parent_.get(), &wanted), "ibv_create_qp"));
    connectToItself(pair.get());
    return pair;
  }

  /// Sleeps until the send CQ has an entry, so that no poll finds nothing. Then checks what has arrived.
  void awaitInterval() {
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    require(ibv_get_cq_event(channel(), &queue, &unused) == 0 ? 0 : errno, "ibv_get_cq_event");
    ibv_ack_cq_events(queue, 1);
    for (uint32_t arrived = 0; arrived < kSignalInterval;) {
      receives_.poll(1, [&](mlx5::Cqe cqe) {
        if (cqe.failed()) throw Exception(cqe.error());
        require(cqe.sizeBytes() == kMessageBytes &&
                        std::ranges::equal(message, Bytes(buffer_).first(kMessageBytes))
                    ? 0
                    : EBADMSG,
                "receiving");
        shared_.take(cqe.wqeIndex());
        shared_.post({&slotPointer_, 1});
        ++arrived;
      });
    }
  }

  const std::vector<std::byte> message = std::vector(kMessageBytes, std::byte{0x5a});

 private:
  std::vector<std::byte> buffer_{Slot::kBytes};
  std::unique_ptr<ibv_mr, decltype(&ibv_dereg_mr)> region_{
      created(ibv_reg_mr(domain.get(), buffer_.data(), buffer_.size(), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr"),
      ibv_dereg_mr};
  Slot slot_{buffer_.data(), region_->lkey};
  Slot* slotPointer_ = &slot_;
  Owned<ibv_comp_channel> channel_{created(ibv_create_comp_channel(context), "ibv_create_comp_channel")};
  std::unique_ptr<ibv_td, decltype(&ibv_dealloc_td)> thread_{nullptr, ibv_dealloc_td};
  Owned<ibv_pd> parent_;
  mlx5::CompletionQueue receives_;
  Owned<ibv_srq> sharedQueue_ = mlx5::createSharedQueue(domain.get(), kSignalInterval).value();
  mlx5::ReceiveQueue shared_;
};

/// The calls that mlx5-rc's queue pair and its poll make. This stands in for the send queue, which holds the
/// Work.
class Direct {
 public:
  explicit Direct(Loopback& device) {
    completions_.open(device.context, device.channel(), kSignalInterval, 64).value();
    pair_ = device.connect(completions_.get(), mlx5::capacityFor(kSendBlocks));
    queue_.open(mlx5::layoutOf(pair_.get()).value(), kSendBlocks, device.doorbells);
    table_.add(pair_->qp_num, queue_);
    works_.fill({.inlined = true, .first = {device.message.data(), kMessageBytes}});
    works_.back().signalled = true;
  }

  const Work& work(uint64_t number) const { return works_[number % kSignalInterval]; }
  void arm() { completions_.arm(false); }
  [[gnu::noinline]] bool countedPost(uint64_t begin, uint64_t end) {
    return queue_.post(*this, begin, end) == end;
  }
  [[gnu::noinline]] uint64_t countedPoll() {
    uint64_t number = 0;
    completions_.poll(kSignalInterval, [&](mlx5::Cqe cqe) {
      mlx5::WqeRing* queue = table_.find(cqe.qpNumber());
      if (queue != nullptr && !cqe.failed()) number = queue->retireThrough(cqe.wqeIndex());
    });
    return number;
  }

 private:
  mlx5::CompletionQueue completions_;
  Owned<ibv_qp> pair_;
  mlx5::WqeRing queue_;
  mlx5::QueueTable<mlx5::WqeRing> table_;
  std::array<Work, kSignalInterval> works_;
};

/// Its requests too are built in advance, and its CQ takes no lock.
class Verbs {
 public:
  Verbs(Loopback& device, uint32_t batch)
      : entry_{reinterpret_cast<uintptr_t>(device.message.data()), kMessageBytes, 0} {
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = kSignalInterval;
    attributes.channel = device.channel();
    attributes.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    attributes.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
    completions_.reset(
        ibv_cq_ex_to_cq(created(ibv_create_cq_ex(device.context, &attributes), "ibv_create_cq_ex")));
    pair_ = device.connect(completions_.get(), {kSendBlocks / 4, 0, 1, 0, kMessageBytes});
    for (uint32_t i = 0; i < kSignalInterval; ++i) {
      requests_[i].wr_id = i;
      requests_[i].next = (i + 1) % batch == 0 ? nullptr : &requests_[i + 1];
      requests_[i].sg_list = &entry_;
      requests_[i].num_sge = 1;
      requests_[i].opcode = IBV_WR_SEND;
      requests_[i].send_flags = IBV_SEND_INLINE | (i + 1 == kSignalInterval ? IBV_SEND_SIGNALED : 0);
    }
  }

  void arm() { require(ibv_req_notify_cq(completions_.get(), 0), "ibv_req_notify_cq"); }
  [[gnu::noinline]] bool countedPost(uint64_t begin, uint64_t) {
    return ibv_post_send(pair_.get(), &requests_[begin % kSignalInterval], &refused_) == 0;
  }
  [[gnu::noinline]] uint64_t countedPoll() {
    ibv_wc completion;
    const bool good =
        ibv_poll_cq(completions_.get(), 1, &completion) == 1 && completion.status == IBV_WC_SUCCESS;
    return good ? completion.wr_id : 0;
  }

 private:
  Owned<ibv_cq> completions_;
  Owned<ibv_qp> pair_;
  ibv_sge entry_;
  std::array<ibv_send_wr, kSignalInterval> requests_{};
  ibv_send_wr* refused_ = nullptr;
};

template <class Way>
void run(Loopback& device, Way way, uint32_t batch, uint64_t sends) {
  for (uint64_t number = 0; number < sends;) {
    way.arm();
    do {
      require(way.countedPost(number, number + batch) ? 0 : ENOSPC, "posting");
    } while ((number += batch) % kSignalInterval != 0);
    device.awaitInterval();
    require(way.countedPoll() % kSignalInterval == kSignalInterval - 1 ? 0 : EIO, "completing");
  }
}

}  // namespace
}  // namespace errand::test

int main(int argc, char** argv) try {
  using namespace errand::test;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const uint32_t batch = arguments.size() == 3 ? std::stoul(arguments[1]) : 0;
  if (batch == 0 || kSignalInterval % batch != 0 || (arguments[0] != "direct" && arguments[0] != "verbs")) {
    throw std::invalid_argument("usage: mlx5_instructions direct|verbs 1|2|4|8|16 SENDS");
  }
  Loopback device;
  if (arguments[0] == "direct") {
    run(device, Direct(device), batch, std::stoul(arguments[2]));
  } else {
    run(device, Verbs(device, batch), batch, std::stoul(arguments[2]));
  }
  return 0;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "mlx5_instructions: %s\n", error.what());
  return 1;
}
