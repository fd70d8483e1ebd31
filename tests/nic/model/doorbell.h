#pragma once

// The client's doorbell registers are plain memory that the model looks at now and then, so one write may
// hide another. The checks here object only to what no correct client can have left behind.

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "base.h"
#include "send_wqe.h"
#include "settings.h"

namespace nic {

class CompletionQueue;

/// Tells a client that is between two stores from one that will never make the second.
class Patience {
 public:
  /// Call at each look that finds something missing. True once, when that has gone on for too long.
  bool runsOut(Time now, uint64_t graceMs);
  void reset() { *this = {}; }

 private:
  Time since_;
  unsigned looks_ = 0;
  bool ranOut_ = false;
};

/// A BlueFlame register, and the send rings that are rung through it.
class SendRegister {
 public:
  static constexpr size_t kHalfBytes = 256;

  /// `memory` is null where doorbell records are taken on trust. Without `blueFlame`, each half takes
  /// only eight bytes.
  SendRegister(const uint8_t* memory, bool blueFlame) : memory_(memory), blueFlame_(blueFlame) {}

  void attach(SendRing& ring);
  void detach(SendRing& ring);

  /// Lets each ring advance to its record, once the register shows that it was rung properly.
  void poll(Time now, uint64_t graceMs);

 private:
  using Wqe = std::vector<uint8_t>;
  using Half = std::array<uint64_t, kHalfBytes / 8>;

  struct User {
    SendRing* ring;
    uint16_t recorded = 0;
    Wqe previous = {};            // The last WQE let through, whose copy may have been under way.
    std::vector<Wqe> fresh = {};  // Recorded since then.
  };

  bool look();
  bool explains(size_t word, uint64_t value, const Wqe* except) const;
  bool checkContent() const;
  const char* findDoorbell();
  void noteCopy(const User& user, int half);
  void accept();

  const uint8_t* memory_;
  bool blueFlame_;
  std::vector<User> users_;
  std::array<Half, 2> accepted_{};
  std::array<Half, 2> current_{};
  std::pair<const SendRing*, int>
      lastCopy_;  // Who wrote which half, if the last write is known to be a copy.
  Patience patience_;
};

/// The register pages of one context, which the client maps from the device's descriptor.
class Doorbells {
 public:
  static constexpr size_t kFileBytes = 8 << 20;
  static constexpr uint32_t kPageBytes = 4096;
  static constexpr uint32_t kStaticRegisters = 16;
  static constexpr uint32_t kDynamicRegisters = 256;

  Doorbells(int fd, const Settings& settings);
  Doorbells(const Doorbells&) = delete;
  ~Doorbells();

  uint32_t registerBytes() const { return layout_ == Settings::kNone ? 0 : 2 * SendRegister::kHalfBytes; }

  /// Chooses the register of a queue pair that has no thread domain, by libmlx5's numbering.
  uint32_t chooseStatic();
  SendRegister& staticRegister(uint32_t index);
  SendRegister& dynamicRegister(uint32_t index);

  /// DEVX names a register by its page. Each has a number of its own here, where on a card two share one.
  uint32_t pageOf(uint32_t dynamicIndex);
  SendRegister& registerOnPage(uint32_t page);

  /// Notices what the client has rung and armed.
  void poll(Time now, const std::map<uint32_t, std::shared_ptr<CompletionQueue>>& queues);

 private:
  SendRegister& registerAt(uint32_t page, uint32_t slot);

  const Settings& settings_;
  uint64_t layout_;
  uint32_t staticPage_;
  uint8_t* pages_ = nullptr;  // Mapped only with doorbell=register.
  uint32_t chosen_ = 0;
  std::map<size_t, SendRegister> registers_;  // By offset.
  std::map<uint32_t, SendRegister*> devxPages_;
  Patience armPatience_;
};

}  // namespace nic
