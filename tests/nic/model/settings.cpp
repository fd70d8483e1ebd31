#include "settings.h"

#include <unistd.h>

#include <array>
#include <cctype>
#include <charconv>
#include <string>

#include "report.h"

namespace nic {
namespace {

struct Definition {
  std::string_view name;
  uint64_t Settings::*field;
  uint64_t max;
  std::array<std::string_view, 5> words = {};  // Names for the values from 0 up.
  uint64_t min = 0;
};

constexpr uint64_t kLarge = uint64_t{1} << 40;

constexpr Definition kDefinitions[] = {
    {"doorbell", &Settings::checkRegisters, 1, {"record", "register"}},
    {"registers", &Settings::registers, 2, {"spread", "shared", "none"}},
    {"grace_ms", &Settings::graceMs, kLarge},
    {"dc", &Settings::dc, 1, {"off", "on"}},
    {"atomics", &Settings::atomics, 1, {"off", "on"}},
    {"masked_atomics", &Settings::maskedAtomics, 1, {"off", "on"}},
    {"atomic_reply", &Settings::bigEndianAtomics, 1, {"host", "big"}},
    {"devx", &Settings::devx, 2, {"off", "on", "queries"}},
    {"devx_queues", &Settings::devxQueues, 1, {"off", "on"}},
    {"devx_error_events", &Settings::devxErrorEvents, 1, {"off", "on"}},
    {"free_running_clock", &Settings::freeRunningClock, 1, {"off", "on"}},
    {"multi_packet", &Settings::multiPacket, 1, {"off", "on"}},
    {"dc_tag_matching", &Settings::dcTagMatching, 1, {"off", "on"}},
    {"device_memory_bytes", &Settings::deviceMemoryBytes, 1 << 20},
    {"tag_matching", &Settings::tagMatching, 1, {"off", "on"}},
    {"rendezvous_offload", &Settings::rendezvousOffload, 1, {"off", "on"}},
    {"max_tags", &Settings::maxTags, 32767, {}, 1},
    {"max_qps", &Settings::maxQps, 8192},
    {"max_message_bytes", &Settings::maxMessageBytes, 1 << 30},
    {"pin_limit_bytes", &Settings::pinLimitBytes, kLarge},
    {"windows", &Settings::windows, 1, {"off", "on"}},
    {"srq", &Settings::sharedQueues, 1, {"off", "on"}},
    {"max_inline_bytes", &Settings::maxInlineBytes, 1024},
    {"max_dc_fetches", &Settings::maxDcFetches, 16, {}, 1},
    {"dma_buf", &Settings::dmaBuf, 1, {"off", "on"}},
    {"peer_memory", &Settings::peerMemory, 1, {"off", "on"}},
    {"gigabits", &Settings::gigabits, 400, {}, 10},
    {"fabric", &Settings::fabric, 0xff},
    {"hop_mtu_bytes", &Settings::hopMtuBytes, 4096},
    {"removed", &Settings::removed, 1, {"off", "on"}},
    {"delay_us", &Settings::delayUs, kLarge},
    {"bytes_per_second", &Settings::bytesPerSecond, kLarge},
    {"hold", &Settings::hold, 1, {"off", "on"}},
    {"hold_completions", &Settings::holdCompletions, 1, {"off", "on"}},
    {"srq_reorder", &Settings::srqReorder, 32768},
    {"seed", &Settings::seed, UINT64_MAX},
    {"fail_send", &Settings::failSend, kLarge},
    {"syndrome", &Settings::syndrome, 0xff},
    {"lose_ack", &Settings::loseAck, kLarge},
    {"fail_receive", &Settings::failReceive, kLarge},
    {"fail_bind", &Settings::failBind, kLarge},
    {"damage_receive", &Settings::damageReceive, kLarge},
    {"damage", &Settings::damage, 4, {"length", "entry", "stride", "first", "last"}},
    {"last_wqe_events", &Settings::lastWqeEvents, 2},
    {"filler_every", &Settings::fillerEvery, kLarge},
    {"part_bytes", &Settings::partBytes, 64 << 10, {}, 256},
    {"dead", &Settings::dead, 1, {"off", "on"}},
    {"port", &Settings::portDown, 1, {"up", "down"}},
    {"timeout_us", &Settings::timeoutUs, kLarge},
    {"counter_start", &Settings::counterStart, 0xffffff},
    {"log", &Settings::log, 2, {"off", "errors", "all"}},
    {"violations", &Settings::countViolations, 1, {"exit", "count"}},
};

bool parse(const Definition& definition, std::string_view text, uint64_t& value) {
  if (text.empty()) return false;
  for (value = 0; value < definition.words.size(); ++value) {
    if (definition.words[value] == text) return true;
  }
  bool hex = text.starts_with("0x");
  const char* end = text.data() + text.size();
  auto result = std::from_chars(text.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
  return result.ec == std::errc() && result.ptr == end && value >= definition.min && value <= definition.max;
}

Settings fromEnvironment() {
  constexpr std::string_view kPrefix = "NIC_MODEL_";
  Settings settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view text = *entry;
    size_t equals = text.find('=');
    if (!text.starts_with(kPrefix) || equals == std::string_view::npos) continue;
    std::string name(text.substr(kPrefix.size(), equals - kPrefix.size()));
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name == "dir" || name == "link") continue;  // These belong to tests/nic/run.
    if (!settings.set(name, text.substr(equals + 1))) fatal("unknown setting or bad value: %s", *entry);
  }
  return settings;
}

}  // namespace

bool Settings::set(std::string_view name, std::string_view value) {
  for (const Definition& definition : kDefinitions) {
    uint64_t number = 0;
    if (definition.name != name || !parse(definition, value, number)) continue;
    this->*definition.field = number;
    return true;
  }
  return false;
}

Settings& defaultSettings() {
  static Settings settings = fromEnvironment();
  return settings;
}

Settings& cardSettings(uint8_t card) {
  static std::array<Settings, kMaxCards> all = [] {
    std::array<Settings, kMaxCards> initial;
    initial.fill(fromEnvironment());
    return initial;
  }();
  return all[card];
}

}  // namespace nic
