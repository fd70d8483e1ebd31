#include <errand/transport/mlx5/key_queue.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/umr.h>
#include <errand/transport/mlx5/verbs_queues.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <cerrno>

namespace errand::detail::mlx5 {
namespace {

constexpr uint32_t kLargeEntries = 256;
static_assert(kLargeEntries * sizeof(mlx5_wqe_umr_klm_seg) <= Slot::kBytes);
constexpr size_t kMaxIdleKeys = 16384;
constexpr Duration kOpenInterval = std::chrono::seconds(1);

}  // namespace

class KeyQueue::BoundKey final : public Window {
 public:
  /// `table` is null if the pieces fit the WQE.
  BoundKey(KeyQueue& queue, KeyLedger& ledger, std::vector<Pinned> pieces, Rights rights, IndirectKey key,
           Slot* table)
      : Window(ledger, std::move(pieces), rights), queue_(queue), indirect_(std::move(key)), table_(table) {
    key_.address = ledger.addresses.take(pieces_[0].bytes.data(), key_.sizeBytes);
    key_.remoteKey = indirect_.value();
    start(binding_);
  }

  // Invalidating takes microseconds, and destroying the key far longer.
  ~BoundKey() override {
    if (!gone()) startInvalidating();
    if (!gone()) await(invalidating_);
  }

  /// Blocks until the device has bound it, or has not.
  bool awaitBinding() {
    await(binding_);
    return !gone();
  }

  void startInvalidating() override {
    if (invalidating_.linked()) return;
    if (queue_.pair_) return start(invalidating_);
    lose();
  }

  WqeCopy wqeFor(const Step& step) const {
    return &step == &binding_ ? bindingWqe(key_, pieces_, table_) : invalidatingWqe(key_.remoteKey);
  }

  void onDone(const Step& step) {
    freeTable();
    if (&step == &binding_) return releaseFrames();
    std::vector<IndirectKey>& idle = indirect_.large ? queue_.idleLarge_ : queue_.idleSmall_;
    if (idle.size() < kMaxIdleKeys) idle.push_back(std::move(indirect_));
    lose();
  }

  void lose() {
    binding_.unlink();
    invalidating_.unlink();
    indirect_ = {};
    freeTable();
    markGone();
  }

 private:
  void start(Step& step) {
    queue_.waiting_.pushBack(step);
    queue_.postWaiting();
  }
  void await(const Step& step) {
    DeviceContext& context = queue_.context_;
    if (context.waitUntil(context.localPatience(), [&] { return !step.linked(); })) return;
    context.onUnresponsive();
    queue_.close();
  }
  void freeTable() {
    if (table_ != nullptr) queue_.tables_.giveBack(std::exchange(table_, nullptr));
  }

  KeyQueue& queue_;
  IndirectKey indirect_;
  Slot* table_;
  Step binding_{*this};
  Step invalidating_{*this};
};

KeyQueue::KeyQueue(DirectPath& path)
    : path_(path),
      context_(path.context()),
      available_((context_.device().attributes.device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0),

      tables_(context_.memory()) {}

// Always through verbs, since only the kernel can let a queue pair change keys.
Status KeyQueue::open(const Route& route) {
  constexpr uint32_t kBlocks = DeviceContext::kPathEntries * kMaxWqeBlocks;
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = path_.sendCompletions().get();
  wanted.cap = capacityFor(kBlocks);
  wanted.qp_type = IBV_QPT_RC;
  Owned<ibv_qp> pair(ibv_create_qp(context_.memory().get(), &wanted));
  if (!pair) return pinningError("creating a queue pair", errno);
  const auto layout = layoutOf(pair.get());
  if (!layout) return layout.error();
  queue_.open(*layout, kBlocks, path_.doorbells());
  Status status =
      connectToItself(pair->qp_num, route, path_.options(), std::bind_front(modifyQp, pair.get()));
  if (status) pair_ = std::move(pair);
  return status;
}

Binder* KeyQueue::binderOn(const Route& route) {
  if (!available()) return nullptr;
  if (pair_) return this;
  Loop& loop = context_.loop();
  if (loop.now() < openAgainAt_) return nullptr;
  const Status status = open(route);
  if (status) return this;
  openAgainAt_ = loop.now() + kOpenInterval;
  loop.log(LogLevel::Info, concat("registering memory for each grant: ", status.error().message()));
  return nullptr;
}

size_t KeyQueue::maxPieces() const { return hasLarge_ ? kLargeEntries : kInlineEntries; }

std::optional<IndirectKey> KeyQueue::take(bool large, KernelAllowance& allowance) {
  IndirectKey key;
  if (std::vector<IndirectKey>& idle = large ? idleLarge_ : idleSmall_; !idle.empty()) {
    key = std::move(idle.back());
    idle.pop_back();
    return key;
  }
  allowance.spend(0);
  if (large) {
    mlx5dv_mkey_init_attr wanted{context_.memory().get(), MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
                                 kLargeEntries};
    key.large.reset(mlx5dv_create_mkey(&wanted));
  } else {
    // Unlike type 2, it is tied to no queue pair, and so serves a DC target too.
    key.window.reset(ibv_alloc_mw(context_.memory().get(), IBV_MW_TYPE_1));
  }
  if (key.large || key.window) return key;
  if (errno != ENOMEM) (large ? hasLarge_ : available_) = false;
  return std::nullopt;
}

std::unique_ptr<Window> KeyQueue::bind(std::vector<Pinned> pieces, Rights rights, KeyLedger& ledger,
                                       KernelAllowance& allowance) {
  const bool large =
      pieces.size() > kInlineEntries && (!tables_.free().empty() || tables_.growTo(tables_.size() + 1));
  std::optional<IndirectKey> key = large ? take(true, allowance) : std::nullopt;
  Slot* table = key ? tables_.take() : nullptr;
  if (!key) {
    key = take(false, allowance);
    pieces.resize(std::min<size_t>(pieces.size(), kInlineEntries));
  }
  if (!key) return nullptr;
  auto bound = std::make_unique<BoundKey>(*this, ledger, std::move(pieces), rights, *std::move(key), table);
  // A key that fails later is already in a frame, so the first of each size is a trial.
  bool& proven = table != nullptr ? largeProven_ : smallProven_;
  if (!proven && !bound->awaitBinding()) return nullptr;
  proven = true;
  return bound;
}

void KeyQueue::postWaiting() {
  uint32_t count = 0;
  for (; !waiting_.empty() && outstanding_ < DeviceContext::kPathEntries && queue_.hasRoom();
       ++count, ++outstanding_) {
    Step& step = *waiting_.popFront();
    queue_.add(step.key.wqeFor(step), 0);
    posted_.pushBack(step);
  }
  if (count == 0) return;
  queue_.ring(count);
  context_.onPosted(count);
}

void KeyQueue::onCompletion(Cqe cqe) {
  if (!pair_ || cqe.qpNumber() != pair_->qp_num || posted_.empty()) return;
  if (cqe.failed()) {
    if (!cqe.flushed()) {
      available_ = false;
      context_.loop().log(LogLevel::Warning,
                          concat("registering memory for each grant, since ", context_.device().name,
                                 " refused to change a key: ", cqe.error().message()));
    }
    return close();
  }
  queue_.retireThrough(cqe.wqeIndex());
  --outstanding_;
  Step* step = posted_.popFront();
  step->key.onDone(*step);
  postWaiting();
}

void KeyQueue::closeIfIdle() {
  if (posted_.empty()) close();
}

void KeyQueue::close() {
  if (!pair_) return;
  const uint32_t number = pair_->qp_num;
  pair_.reset();
  path_.sendCompletions().disown(number);
  outstanding_ = 0;
  posted_.takeAll(waiting_);
  while (Step* step = posted_.popFront()) step->key.lose();
}

}  // namespace errand::detail::mlx5
