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

}  // namespace nic
