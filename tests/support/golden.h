// For comparing frames with their golden bytes.
#pragma once

#include "checks.h"
#include "frames.h"

namespace errand::test {

enum Tag : uint32_t {
  kHello = 1,
  kWelcome,
  kReject,
  kOffer,
  kAnswer,
  kProbe,
  kSelect,
  kMessage = 0x10,
  kFragment,
  kAck,
  kHold,
  kRefuse = 0x15,
  kWithdraw,
  kPull,
  kGoodbye = 0x19,
  kParts = 0x1c,
  kWindow = 0x1e,
  kChunk = 0x80,
  kSync = 0x100,
  kExtended = 0x200,
};
enum Handler : uint16_t { kCall = 1, kReply = 2, kBind = 4 };

/// In `golden`, a dot is any digit, and a star any rest.
inline Verdict matches(const std::string& bytes, std::string_view golden) {
  std::string wanted = hex(golden);
  if (wanted.ends_with('*')) {
    wanted.pop_back();
    wanted.resize(std::max(wanted.size(), bytes.size()), '.');
  }
  Verdict result(std::equal(bytes.begin(), bytes.end(), wanted.begin(), wanted.end(),
                            [](char got, char digit) { return digit == '.' || got == digit; }));
  result.message() << "\n  got " << bytes << "\n  not " << wanted;
  return result;
}

inline uint32_t kindOf(const std::string& bytes) {
  return bytes.empty() ? 0 : std::stoul(bytes.substr(8, 2), nullptr, 16);
}
inline std::string word(uint64_t number) { return hexOfNumber(number, 8); }
inline std::string notice(uint64_t number, uint64_t errorCode = 0) {
  return word(number) + word(errorCode << 32);
}
inline std::string extent(uint64_t payloadBytes, uint64_t attachments, uint64_t hasRts) {
  return word(payloadBytes) + word(hasRts << 32 | attachments);
}

}  // namespace errand::test
