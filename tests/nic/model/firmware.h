#pragma once

// The firmware commands that clients send through DEVX.

#include <span>

#include "base.h"

namespace nic {

class QueuePair;
struct Settings;

/// Answers QUERY_HCA_CAP, and refuses the other general commands. `out` is zeroed.
void answerQuery(Bytes in, std::span<uint8_t> out, const Settings& settings);

/// Changes the state of a queue pair that was made through verbs, as UCX does once it has DEVX.
void changeState(Bytes in, QueuePair& qp, bool roce);

struct IndirectKeyRequest {
  uint32_t domain;
  uint32_t maxEntries;
};
/// CREATE_MKEY, for a key that starts free and takes a list of ranges. It refuses all other commands.
IndirectKeyRequest readCreateKey(Bytes in);
void answerCreate(std::span<uint8_t> out, uint32_t number);

}  // namespace nic
