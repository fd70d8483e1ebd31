#include <errand/transport/verbs/windows.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {
namespace {

constexpr size_t kMaxWindows = 65536;
constexpr size_t kMaxSeizedKeys = 65536;
constexpr int kVariants = 256;

std::optional<uint32_t> nextKeyOf(const ibv_mw& window, const std::unordered_set<uint32_t>& seized) {
  uint32_t key = window.rkey;
  for (int tried = 0; tried < kVariants; ++tried) {
    if (key = ibv_inc_rkey(key); !seized.contains(key)) return key;
  }
  return std::nullopt;
}

}  // namespace

WindowPool::WindowPool(DeviceContext& context) : context_(context) {
  const ibv_device_attr& device = context.device().attributes;
  const bool has = (device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0;
  most_ = has ? std::min<size_t>(kMaxWindows, std::max(device.max_mw, 0)) : 0;
  // A kernel driver may report windows that its provider lacks.
  KernelAllowance allowance;
  if (auto first = take({}, allowance).first) giveBack(std::move(first));
}

std::pair<Owned<ibv_mw>, uint32_t> WindowPool::take(const std::unordered_set<uint32_t>& seized,
                                                    KernelAllowance& allowance) {
  // A window whose every key this peer has lost still serves the others.
  for (size_t passed = 0;; ++passed) {
    if (passed == idle_.size()) {
      Owned<ibv_mw> made(made_ < most_ ? ibv_alloc_mw(context_.memory().get(), IBV_MW_TYPE_2) : nullptr);
      if (!made && made_ < most_ && errno != ENOMEM) most_ = made_;
      if (!made) return {};
      allowance.spend(0);
      idle_.push_front(std::move(made));
      ++made_;
    }
    Owned<ibv_mw> window = std::move(idle_.front());
    idle_.pop_front();
    if (const auto key = nextKeyOf(*window, seized)) return {std::move(window), *key};
    idle_.push_back(std::move(window));
  }
}

void WindowPool::destroy(Owned<ibv_mw> window) {
  window.reset();
  --made_;
}

class WindowBinder::BoundWindow final : public Window {
 public:
  BoundWindow(WindowBinder& binder, KeyLedger& ledger, std::vector<Pinned> pieces, Rights rights,
              Owned<ibv_mw> window, uint32_t key)
      : Window(ledger, std::move(pieces), rights),
        binder_(binder.shared_from_this()),
        window_(std::move(window)) {
    key_.address = reinterpret_cast<uintptr_t>(pieces_[0].bytes.data());
    key_.remoteKey = key;
    binding_.request.opcode = IBV_WR_BIND_MW;
    binding_.request.bind_mw = {
        window_.get(),
        key,
        {region()->get(), key_.address, key_.sizeBytes, static_cast<unsigned>(remoteAccessFor(rights))}};
    invalidating_.request.opcode = IBV_WR_LOCAL_INV;
    invalidating_.request.invalidate_rkey = key;
    binder_->start(binding_);
  }

  ~BoundWindow() override {
    if (gone()) return;
    seize();
    for (Step* step : {&binding_, &invalidating_}) {
      if (step->end == 0) step->unlink();
    }
    // Work that the device has in hand would act on whichever window gets this one's place.
    SendQueue& sendQueue = binder_->sendQueue_;
    Loop& loop = sendQueue.context().loop();
    sendQueue.disown(this, std::min<Duration>(
                               {kAbandonPatience, loop.options().graceTime, ledger_.deadline - loop.now()}));
    if (gone()) return;
    binder_->pool_.destroy(std::move(window_));
    markGone();
  }

  void startInvalidating() override { binder_->start(invalidating_); }

  const std::shared_ptr<Region>& region() const { return pieces_[0].region; }

  // On the link's own queue, a frame that is sent later cannot overtake the bind.
  void onPushed() {
    if (&binder_->sendQueue_ == ledger_.messageQueue) releaseFrames();
  }

  void onDone(const Step& step) {
    window_->rkey = key_.remoteKey;
    if (&step == &binding_) return releaseFrames();
    binder_->pool_.giveBack(std::move(window_));
    markGone();
  }

 private:
  void seize() {
    try {
      if (ledger_.seizedKeys.size() < kMaxSeizedKeys) return void(ledger_.seizedKeys.insert(key_.remoteKey));
    } catch (const std::bad_alloc&) {
    }
    ledger_.seizedTooMany = true;
  }

  const std::shared_ptr<WindowBinder> binder_;
  Owned<ibv_mw> window_;
  Step binding_{*this};
  Step invalidating_{*this};
};

std::unique_ptr<Window> WindowBinder::bind(std::vector<Pinned> pieces, Rights rights, KeyLedger& ledger,
                                           KernelAllowance& allowance) {
  const Device& device = sendQueue_.context().device();
  const auto& [bytes, region] = pieces[0];
  if (ledger.seizedTooMany || !(region->allowsWindows() || device.bindsAnyRegion()) ||
      (device.ignoresBoundsOfWindows() && bytes.size() != region->size())) {
    return nullptr;
  }
  auto [window, key] = pool_.take(ledger.seizedKeys, allowance);
  if (!window) return nullptr;
  return std::make_unique<BoundWindow>(*this, ledger, std::move(pieces), rights, std::move(window), key);
}

void WindowBinder::start(Step& step) {
  waiting_.pushBack(step);
  advance();
  // Its owner then posts.
  sendQueue_.wake();
}

void WindowBinder::advance() {
  while (!pushed_.empty() && pushed_.front()->end <= sendQueue_.succeeded()) {
    Step* step = pushed_.popFront();
    step->window.onDone(*step);
  }
  while (!waiting_.empty() && sendQueue_.hasRoom()) {
    Step& step = *waiting_.popFront();
    sendQueue_.push(
        {.work = {.kind = Work::Kind::Prepared, .remoteAddress = reinterpret_cast<uintptr_t>(&step.request)},
         .region = step.window.region(),
         .operation = &step.window});
    step.end = sendQueue_.pushed();
    pushed_.pushBack(step);
    step.window.onPushed();
  }
}

}  // namespace errand::detail
