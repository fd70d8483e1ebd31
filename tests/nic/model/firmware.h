#pragma once

// The firmware commands that clients send through DEVX.

#include <span>

#include "base.h"

namespace nic {

class QueuePair;
struct Settings;

/// Answers QUERY_HCA_CAP, and refuses the other general commands. `out` is zeroed.
void answerQuery(Bytes in, std::span<uint8_t> out, const Settings& settings, bool roce);

/// These two work on any queue pair, whether it was made through verbs or DEVX.
void changeState(Bytes in, QueuePair& qp);
void describeQp(Bytes in, std::span<uint8_t> out, const QueuePair& qp);

/// Makes a new DC target ready, as the context of CREATE_DCT says.
void startTarget(Bytes context, QueuePair& target);

struct IndirectKeyRequest {
  uint32_t domain;
  uint32_t maxEntries;
};
/// CREATE_MKEY, for a key that starts free and takes a list of ranges. It refuses all other commands.
IndirectKeyRequest readCreateKey(Bytes in);
void answerCreate(std::span<uint8_t> out, uint32_t number);

}  // namespace nic
