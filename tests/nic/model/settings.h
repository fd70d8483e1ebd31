#pragma once

#include <cstdint>
#include <string_view>

namespace nic {

/// Modes and faults, described in docs/nic-model.md. Each context has its own copy.
struct Settings {
  enum Registers : uint64_t { kSpread, kShared, kNone };
  static constexpr uint64_t kOnlyQueries = 2;  // Of `devx`.
  enum Damage : uint64_t { kLength, kEntry, kStride, kFirstFlag, kLastFlag };

  uint64_t checkRegisters = 0;
  uint64_t registers = kSpread;
  uint64_t graceMs = 2000;
  uint64_t dc = 1;
  uint64_t atomics = 1;
  uint64_t maskedAtomics = 1;
  uint64_t bigEndianAtomics = 0;
  uint64_t devx = 1;
  uint64_t devxQueues = 1;
  uint64_t devxErrorEvents = 1;
  uint64_t freeRunningClock = 1;
  uint64_t multiPacket = 1;
  uint64_t dcTagMatching = 1;
  uint64_t deviceMemoryBytes = 128 << 10;
  uint64_t tagMatching = 1;
  uint64_t rendezvousOffload = 1;
  uint64_t maxTags = 127;
  uint64_t maxQps = 8192;
  uint64_t maxMessageBytes = 1 << 30;
  uint64_t pinLimitBytes = 0;
  uint64_t windows = 1;
  uint64_t sharedQueues = 1;
  uint64_t maxInlineBytes = 1024;
  uint64_t maxDcFetches = 16;
  uint64_t dmaBuf = 1;
  uint64_t peerMemory = 1;
  uint64_t gigabits = 100;
  uint64_t fabric = 0;
  uint64_t hopMtuBytes = 4096;

  uint64_t delayUs = 0;
  uint64_t bytesPerSecond = 0;
  uint64_t hold = 0;
  uint64_t holdCompletions = 0;
  uint64_t srqReorder = 0;
  uint64_t seed = 1;
  uint64_t failSend = 0;
  uint64_t syndrome = 0x15;
  uint64_t loseAck = 0;
  uint64_t failReceive = 0;
  uint64_t failBind = 0;
  uint64_t damageReceive = 0;
  uint64_t damage = kLength;
  uint64_t lastWqeEvents = 1;
  uint64_t fillerEvery = 0;
  uint64_t partBytes = 64 << 10;
  uint64_t dead = 0;
  uint64_t portDown = 0;
  uint64_t removed = 0;
  uint64_t timeoutUs = 0;
  uint64_t counterStart = 0;

  uint64_t log = 0;
  uint64_t countViolations = 0;

  /// Returns false, and changes nothing, for an unknown name or a value out of range.
  bool set(std::string_view name, std::string_view value);

  bool matchesOnDc() const { return dc != 0 && dcTagMatching != 0 && rendezvousOffload != 0; }

  /// Whether the context neither sends nor answers.
  bool cutOff() const { return dead != 0 || portDown != 0 || removed != 0; }
};

/// Those of the process. The first call reads the environment, and exits if that is wrong.
Settings& defaultSettings();

inline constexpr size_t kMaxCards = 8;
/// What new contexts of one card start with. Changes to the defaults are made to these too.
Settings& cardSettings(uint8_t card);

/// Counts down a fault that strikes the Nth time, and says whether this is that time.
inline bool strikes(uint64_t& countdown) { return countdown != 0 && --countdown == 0; }

}  // namespace nic
