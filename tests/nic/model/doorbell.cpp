#include "doorbell.h"

#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "completion_queue.h"
#include "report.h"

namespace nic {
namespace {

uint64_t wordOf(Bytes wqe, size_t word) { return load<uint64_t>(&wqe[word * 8]); }

// Whether copying this WQE can have left `value` in that word. The padding of its last block is anything.
bool couldLeave(Bytes wqe, size_t word, uint64_t value) {
  if (word * 8 >= wqe.size() || wqe.size() > SendRegister::kHalfBytes) return false;
  return word * 8 >= declaredBytes(wqe) || wordOf(wqe, word) == value;
}

uint32_t pageFor(uint32_t mapCommand) { return mapCommand << 8; }

}  // namespace

bool Patience::runsOut(Time now, uint64_t graceMs) {
  // Counting looks as well keeps time spent stopped, or in a debugger, from being held against the client.
  constexpr unsigned kMinLooks = 50;
  if (++looks_ <= kMinLooks) since_ = now;
  if (ranOut_ || looks_ <= kMinLooks || now - since_ < std::chrono::milliseconds(graceMs)) return false;
  ranOut_ = true;
  return true;
}

void SendRegister::attach(SendRing& ring) {
  if (std::ranges::find(users_, &ring, &User::ring) == users_.end()) users_.push_back({&ring});
}

void SendRegister::detach(SendRing& ring) {
  if (std::ranges::find(users_, &ring, &User::ring) == users_.end()) return;
  if (memory_ != nullptr) {
    // Its last writes may have hidden those of others, and cannot be explained once it has gone.
    while (!look()) {
    }
    checkContent();
    accept();
    lastCopy_ = {};
  }
  std::erase_if(users_, [&](const User& user) { return user.ring == &ring; });
}

void SendRegister::poll(Time now, uint64_t graceMs) {
  if (memory_ == nullptr) {
    for (User& user : users_) user.ring->rung = user.ring->recorded();
    return;
  }
  auto idle = [](const User& user) { return user.ring->recorded() == user.ring->rung; };
  if (std::ranges::all_of(users_, idle) || !look()) return;
  if (const char* missing = checkContent() ? findDoorbell() : nullptr) {
    if (patience_.runsOut(now, graceMs)) violation("%s", missing);
    return;
  }
  accept();
}

// Copies the register and the new WQEs. False if a record moved meanwhile, so that they may not agree.
bool SendRegister::look() {
  for (User& user : users_) user.recorded = user.ring->recorded();
  const auto* words = reinterpret_cast<const uint64_t*>(memory_);
  for (Half& half : current_) {
    for (uint64_t& word : half) word = __atomic_load_n(words++, __ATOMIC_ACQUIRE);
  }
  for (User& user : users_) {
    if (user.recorded != user.ring->recorded()) return false;
    user.fresh.clear();
    size_t blocks = std::min<size_t>(uint16_t(user.recorded - user.ring->rung), user.ring->blockCount);
    for (size_t at = 0; at < blocks; at += user.fresh.back().size() / MLX5_SEND_WQE_BB) {
      user.fresh.push_back(user.ring->copyWqe(user.ring->rung + at));
    }
  }
  return true;
}

bool SendRegister::explains(size_t word, uint64_t value, const Wqe* except) const {
  return std::ranges::any_of(users_, [&](const User& user) {
    auto source = [&](const Wqe& wqe) { return &wqe != except && couldLeave(wqe, word, value); };
    return source(user.previous) || std::ranges::any_of(user.fresh, source);
  });
}

// Whatever has changed past the first word of a half must come from a WQE.
bool SendRegister::checkContent() const {
  for (size_t half = 0; half < 2; ++half) {
    for (size_t word = 1; word < current_[half].size(); ++word) {
      uint64_t value = current_[half][word];
      if (value == accepted_[half][word] || (blueFlame_ && explains(word, value, nullptr))) continue;
      violation(
          "byte %zu of a BlueFlame copy %s", word * 8,
          blueFlame_ ? "differs from the WQE in the ring" : "went to a register that takes only doorbells");
      return false;
    }
  }
  return true;
}

// The latest write cannot be hidden, so some ring's last WQE must be there. Returns what is missing.
const char* SendRegister::findDoorbell() {
  const char* missing = "a doorbell record advanced, but its last WQE was not written to the register";
  for (const User& user : users_) {
    for (int half = 0; half < 2; ++half) {
      const Half& words = current_[half];
      if (user.fresh.empty()) {
        bool lateWrite =
            !user.previous.empty() && words[0] != accepted_[half][0] && words[0] == wordOf(user.previous, 0);
        if (!lateWrite) continue;
        lastCopy_ = {};
        return nullptr;
      }
      const Wqe& last = user.fresh.back();
      if (words[0] != wordOf(last, 0)) continue;
      bool copied = false;
      bool whole = true;
      for (size_t word = 1; word < std::min(declaredBytes(last) / 8, words.size()); ++word) {
        bool same = words[word] == wordOf(last, word);
        whole = whole && same;
        copied =
            copied || (same && words[word] != accepted_[half][word] && !explains(word, words[word], &last));
      }
      if (copied && !whole) {
        missing = "a BlueFlame copy stops short of the end of its WQE";
        continue;
      }
      if (copied) {
        noteCopy(user, half);
      } else {
        lastCopy_ = {};
      }
      return nullptr;
    }
  }
  return missing;
}

void SendRegister::noteCopy(const User& user, int half) {
  ++counters.blueflameCopies;
  bool alone = std::ranges::count_if(users_, [](const User& other) { return !other.fresh.empty(); }) == 1;
  decltype(lastCopy_) copy(alone ? user.ring : nullptr, half);
  if (alone && user.fresh.size() == 1 && copy == lastCopy_) {
    violation("two BlueFlame copies in a row went to the same half of the register");
  }
  lastCopy_ = copy;
}

void SendRegister::accept() {
  for (User& user : users_) {
    user.ring->rung = user.recorded;
    if (!user.fresh.empty()) user.previous = std::move(user.fresh.back());
    user.fresh.clear();
  }
  accepted_ = current_;
  patience_.reset();
}

Doorbells::Doorbells(int fd, const Settings& settings) : settings_(settings), layout_(settings.registers) {
  const char* uncached = std::getenv("MLX5_SHUT_UP_BF");  // Makes libmlx5 map other pages.
  bool regular = uncached == nullptr || std::strcmp(uncached, "0") == 0;
  staticPage_ = pageFor(regular ? MLX5_IB_MMAP_REGULAR_PAGE : MLX5_IB_MMAP_NC_PAGE);
  if (settings.checkRegisters == 0) return;
  require(getpagesize() == kPageBytes, EOPNOTSUPP, "doorbell=register needs 4 KiB pages");
  void* pages = mmap(nullptr, kFileBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(pages != MAP_FAILED, errno, "cannot map the registers");
  pages_ = static_cast<uint8_t*>(pages);
}

Doorbells::~Doorbells() {
  if (pages_ != nullptr) munmap(pages_, kFileBytes);
}

uint32_t Doorbells::chooseStatic() {
  // Each page has four numbers and two registers. libmlx5 locks numbers 1 to 21, so those can be shared.
  constexpr uint32_t kLockedRegisters = 11;
  uint32_t nth = 1 + (layout_ == Settings::kShared ? 0 : chosen_++ % kLockedRegisters);
  return nth / 2 * 4 + nth % 2;
}

SendRegister& Doorbells::staticRegister(uint32_t index) {
  return registerAt(staticPage_ + index / 4, index % 4);
}

SendRegister& Doorbells::dynamicRegister(uint32_t index) {
  require(index < kDynamicRegisters, EINVAL, "no such register");
  return registerAt(pageFor(MLX5_IB_MMAP_ALLOC_WC) + index / 2, index % 2);
}

uint32_t Doorbells::pageOf(uint32_t dynamicIndex) {
  uint32_t page = kStaticRegisters + dynamicIndex;
  SendRegister& named = dynamicRegister(dynamicIndex);
  devxPages_[page] = &named;
  return page;
}

SendRegister& Doorbells::registerOnPage(uint32_t page) {
  require(devxPages_.contains(page), EINVAL, "uar_page is not one of this context's");
  return *devxPages_[page];
}

SendRegister& Doorbells::registerAt(uint32_t page, uint32_t slot) {
  constexpr size_t kFirstRegister = 0x800;
  size_t offset = page * kPageBytes + kFirstRegister + slot * registerBytes();
  return registers_.try_emplace(offset, pages_ != nullptr ? pages_ + offset : nullptr, registerBytes() != 0)
      .first->second;
}

void Doorbells::poll(Time now, const std::map<uint32_t, std::shared_ptr<CompletionQueue>>& queues) {
  for (auto& [offset, sendRegister] : registers_) sendRegister.poll(now, settings_.graceMs);

  // All CQs are armed through one register, so a write for one may hide those for the others.
  uint64_t written = 0;
  if (pages_ != nullptr) {
    auto* armRegister = reinterpret_cast<uint64_t*>(pages_ + staticPage_ * kPageBytes + MLX5_CQ_DOORBELL);
    written = be64toh(__atomic_exchange_n(armRegister, 0, __ATOMIC_ACQ_REL));
  }
  const CompletionQueue* unrung = nullptr;
  for (const auto& [handle, queue] : queues) {
    std::optional<uint32_t> command = queue->armRecord();
    if (!command || command == queue->armCommand()) continue;
    bool hidden = written != 0 && static_cast<uint32_t>(written) != queue->number();
    if (pages_ == nullptr || hidden || (written != 0 && written >> 32 == *command)) {
      queue->arm(*command);
    } else {
      unrung = queue.get();
    }
  }
  if (unrung == nullptr) {
    armPatience_.reset();
  } else if (armPatience_.runsOut(now, settings_.graceMs)) {
    violation("CQ %#x was armed in its record but not in the register", unrung->number());
  }
}

}  // namespace nic
