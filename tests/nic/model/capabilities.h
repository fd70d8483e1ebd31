#pragma once

// What the device says about itself: a ConnectX-5, less what is not modelled.

#include <cstdint>

namespace nic {

class Command;
class Doorbells;
class Port;
struct Settings;

inline constexpr uint32_t kMaxQueueEntries = 32768;
inline constexpr uint32_t kMaxCqEntries = 1 << 20;
inline constexpr uint32_t kMaxReceiveSegments = 31;
inline constexpr uint32_t kMaxRendezvousBytes = 64;
inline constexpr uint8_t kMaxFetches = 16;

/// Each writes the reply to its command; describeContext() only the driver's part.
void describeContext(Command& command, const Doorbells& doorbells);
void describeDevice(Command& command, const Port& port, const Settings& settings);
void describePort(Command& command, const Port& port, uint16_t partitions, const Settings& settings);

}  // namespace nic
