#pragma once

#include <cstdint>

#include "send_wqe.h"

namespace nic {

/// A queue pair's number starts with the number of its process, which is all the routing there is.
inline constexpr unsigned kQpIndexBits = 14;
inline constexpr uint32_t kMaxNodes = 1 << (24 - kQpIndexBits);
inline uint32_t nodeOf(uint32_t qpNumber) { return qpNumber >> kQpIndexBits; }

enum class Answer : uint8_t {
  kAck,
  kNotReady,
  /// Hardware would say nothing. Saying so lets the requester time out without mistaking a slow process for
  /// a dead one.
  kDropped,
  kInvalidRequest,
  kAccessError,
  kOperationError,
};

/// One part of a message, or the answer to one. `payloadBytes` follow it.
struct Packet {
  enum class Kind : uint8_t {
    kRequest,
    kResponse,
    kAbort,  // A DC initiator has given up in mid-message.
  };

  Kind kind = Kind::kRequest;
  uint32_t source = 0;
  uint32_t destination = 0;
  uint64_t epoch = 0;  // Changes when the requester starts over, so that it can tell old answers.
  uint32_t psn = 0;
  uint32_t payloadBytes = 0;

  Operation operation = Operation::kNop;
  bool dc = false;
  bool alone = false;  // Nothing earlier is in flight, so a DC target takes its sequence from here.
  bool global = false;
  bool solicited = false;
  bool hasImmediate = false;
  uint8_t card = 0;
  uint8_t sourceCard = 0;
  uint8_t sourceGidIndex = 0;
  uint8_t fabric = 0;
  uint16_t partitionKey = 0;
  uint8_t mtu = 0;
  uint8_t fetchesInFlight = 0;
  uint32_t immediate = 0;
  uint32_t messageBytes = 0;
  uint32_t offset = 0;
  uint32_t partBytes = 0;
  uint32_t remoteKey = 0;
  uint64_t remoteAddress = 0;
  Atomic atomic = {};
  uint64_t dcKey = 0;

  Answer answer = Answer::kAck;
  uint8_t rnrTimer = 0;

  uint32_t mtuBytes() const { return 128U << mtu; }
  bool last() const { return offset + partBytes == messageBytes; }
};

}  // namespace nic
