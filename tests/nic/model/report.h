#pragma once

// What the model tells its user: counters, a log, refused commands and violations.

#include <cstdint>
#include <string_view>

namespace nic {

/// Totals for this process, described in docs/nic-model.md.
struct Counters {
  uint64_t contextsOpened = 0;
  uint64_t queuePairs = 0;
  uint64_t regions = 0;
  uint64_t pinnedBytes = 0;
  uint64_t registrations = 0;
  uint64_t commands = 0;
  uint64_t portQueries = 0;
  uint64_t windows = 0;
  uint64_t umems = 0;
  uint64_t binds = 0;
  uint64_t invalidations = 0;
  uint64_t relaxedRegions = 0;
  uint64_t relaxedRemoteChanges = 0;
  uint64_t largestRegistrationBytes = 0;
  uint64_t dmaBufRegistrations = 0;
  uint64_t peerMemoryRegistrations = 0;
  uint64_t trafficClass = 0;
  uint64_t completionVector = 0;
  uint64_t sends = 0;
  uint64_t writes = 0;
  uint64_t reads = 0;
  uint64_t readBytes = 0;
  uint64_t atomics = 0;
  uint64_t maskedAtomics = 0;
  uint64_t deviceMemorySends = 0;
  uint64_t deviceMemoryBytes = 0;
  uint64_t tags = 0;
  uint64_t tagAppends = 0;
  uint64_t tagRemoves = 0;
  uint64_t tagRemovesFailed = 0;
  uint64_t tagSyncs = 0;
  uint64_t tagMatches = 0;
  uint64_t tagUnexpected = 0;
  uint64_t untaggedMessages = 0;
  uint64_t rendezvousReads = 0;
  uint64_t rendezvousFins = 0;
  uint64_t rendezvousHandedBack = 0;
  uint64_t completions = 0;
  uint64_t errorCompletions = 0;
  uint64_t scattered32 = 0;
  uint64_t scattered64 = 0;
  uint64_t cqEvents = 0;
  uint64_t rnrNaks = 0;
  uint64_t timeouts = 0;
  uint64_t blueflameCopies = 0;
  uint64_t devxQueues = 0;
  uint64_t devxEvents = 0;
  uint64_t cyclicReceives = 0;
  uint64_t strides = 0;
  uint64_t fillers = 0;
  uint64_t targetDscp = 0;
  uint64_t packetsPerAck = 0;
  uint64_t lastTimeoutUs = 0;
  uint64_t violations = 0;

  /// Null for an unknown name.
  const uint64_t* find(std::string_view name) const;
};

inline Counters counters;

/// Logs ordinary work, with log=all.
[[gnu::format(printf, 1, 2)]] void trace(const char* format, ...);

/// Logs the cause of an error that the client learns of in the hardware's way, with log=errors.
[[gnu::format(printf, 1, 2)]] void explain(const char* format, ...);

/// Reports misuse that hardware need not diagnose. Ends the process unless violations=count.
[[gnu::format(printf, 1, 2)]] void violation(const char* format, ...);

/// Ends the process because the model itself cannot go on.
[[noreturn, gnu::format(printf, 1, 2)]] void fatal(const char* format, ...);

/// Thrown to fail a command with an errno.
struct Refusal {
  int error;
  const char* why;
};

inline void require(bool condition, int error, const char* why) {
  if (!condition) throw Refusal{error, why};
}

}  // namespace nic
