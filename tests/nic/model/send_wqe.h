#pragma once

#include <cstdint>
#include <vector>

#include "atomic.h"
#include "domain.h"
#include "key_change.h"
#include "tag_list.h"

namespace nic {

class Port;

/// The ring of 64-byte blocks that a client writes send WQEs to. Indices count blocks, modulo 65536.
struct SendRing {
  const uint8_t* blocks;
  uint32_t blockCount;
  uint32_t* record;

  /// How far the device may read. The doorbell advances it.
  uint16_t rung = 0;

  uint16_t recorded() const { return readRecord(record); }

  /// The whole blocks of the WQE that starts at `index`, unwrapped.
  std::vector<uint8_t> copyWqe(uint16_t index) const;

  /// Whether the ring still holds what copyWqe() returned.
  bool holds(uint16_t index, Bytes wqe) const;
};

/// The size that a WQE's control segment declares.
inline size_t declaredBytes(Bytes wqe) { return (wqe[7] & 0x3f) * size_t{16}; }

enum class Operation : uint8_t { kNop, kList, kKey, kSend, kWrite, kRead, kAtomic };

/// Whether nothing goes on the wire.
inline bool isLocal(Operation operation) { return operation <= Operation::kKey; }

/// Whether the answer carries data.
inline bool fetches(Operation operation) { return operation >= Operation::kRead; }

struct Destination {
  uint32_t qpNumber = 0;
  uint64_t dcKey = 0;
  std::optional<uint8_t> card = std::nullopt;  // Empty if the address leads nowhere.
  bool global = false;
  uint8_t sourceGidIndex = 0;

  bool operator==(const Destination&) const = default;
};

/// A send WQE, decoded. Its inline segments point into `bytes`.
struct SendWqe {
  /// `dcPort` is given for a DC initiator, whose WQEs carry an address.
  SendWqe(std::vector<uint8_t> wqe, const Port* dcPort);
  SendWqe() = default;
  SendWqe(SendWqe&&) = default;

  std::vector<uint8_t> bytes;
  const char* malformed = nullptr;  // Why it cannot be executed, if so.

  uint16_t index = 0;
  uint32_t qpNumber = 0;
  uint8_t opcode = 0;
  Operation operation = Operation::kNop;
  bool signalled = false;
  bool solicited = false;
  bool fenced = false;
  bool hasImmediate = false;
  uint32_t immediate = 0;  // Stays big-endian.

  Destination destination;
  uint64_t remoteAddress = 0;
  uint32_t remoteKey = 0;
  Atomic atomic;
  ListOperation list;
  KeyChange keyChange;
  std::vector<Segment> segments;
  uint64_t length = 0;

 private:
  const char* decodeBody(const Port* dcPort);
  const char* decodeData(Bytes rest);
};

}  // namespace nic
