#include "fuzz.h"

#include <protocols/mock_peer.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace errand::test {

uint64_t Input::number() {
  const uint8_t first = byte();
  if (first < 160) return first % 8;
  if (first < 200) return byte();
  if (first < 220) return uint64_t{byte()} << 8;
  if (first < 245) return (uint64_t{1} << below(64)) - first % 2;
  uint64_t any = 0;
  const std::string_view raw = take(sizeof any);
  std::ranges::copy(raw, reinterpret_cast<char*>(&any));
  return any;
}

std::string Input::field(size_t widthBytes) { return hexOfNumber(number(), widthBytes); }

std::string Input::words(size_t most) {
  std::string all;
  for (size_t halves = 2 * below(most + 1); halves > 0; --halves) all += field(4);
  return all;
}

std::string Input::bytes() { return hexOfText(take(byte())); }

void check(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "broken: %s\n", what);
  abort();
}

Options lowLimits() {
  Options options;
  options.readEnvironment = false;
  options.transports = "tcp";
  options.maxMessageBytes = options.maxBulkBytes = options.maxKeptBytes = options.creditBytes = 256 << 10;
  options.maxBufferBytes = 16 << 20;
  options.rendezvousBytes = 1000;
  options.windowCalls = options.maxOpenReplies = options.maxActorsPerConnection = 8;
  options.traceFrames = true;
  options.log = [](LogLevel, std::string_view line) {
    check(std::ranges::none_of(line, [](uint8_t c) { return c < ' '; }), "the log has a control character");
  };
  return options;
}

std::string controlFrame(Input& input) {
  // 0x1a stands for a chunk.
  const uint32_t kind = 0x11 + input.below(14);
  std::string body;
  const auto add = [&](std::initializer_list<size_t> widths) {
    for (const size_t widthBytes : widths) body += input.field(widthBytes);
  };
  switch (kind) {
    case 0x11: {
      const uint32_t part = input.below(3);
      return frame(kind | part << 16, input.bytes());
    }
    case 0x12:
      add({4, 4});
      return frame(kind | input.below(2) << 8, body);
    case 0x17:
      add({8, 4, 2, 2, 8, 8, 8});
      return frame(kind, body);
    case 0x1c:
      add({8});
      return frame(kind, body + input.words(4));
    case 0x1d:
      add({8, 4, 4, 8});
      return frame(kind, body + input.words(8));
    case 0x1e:
      add({8});
      return frame(kind, body);
    case 0x1a:
      add({8, 2, 6});
      return frame(0x80, body + input.bytes());
    default:
      add({8, 4, 4});
      return frame(kind, body + input.words(1));
  }
}

std::string messageFrame(Input& input, uint16_t handler, const std::string& header,
                         const std::string& payload) {
  const uint32_t flags = input.below(4) << 8;
  if ((flags & 0x200) == 0) return message(handler, flags, header, payload);
  const size_t attachments = input.below(3);
  const size_t payloadRtsCount = input.below(2);
  std::string body = hexOfNumber(payload.size() / 2 + input.number(), 8);
  body += hexOfNumber(attachments, 4) + hexOfNumber(payloadRtsCount, 4);
  for (size_t rts = 0; rts < attachments + payloadRtsCount; ++rts) {
    body += input.field(8);
    // To be pulled; inline; fragmented; with regions.
    body += input.among<const char*>(
        {"0000000000000000", "0000000001000000", "0000000002000000", "0100000003000000"});
    body += input.words(4);
  }
  return message(handler, flags, header, body + (payloadRtsCount == 0 ? payload : ""));
}

}  // namespace errand::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t sizeBytes) {
  using namespace errand::test;
  static const auto kTarget = [] {
    const char* name = getenv("ERRAND_FUZZ_TARGET");
    for (const auto& [known, target] : {std::pair("connection", &fuzzConnection),
                                        {"dispatch", fuzzDispatch},
                                        {"frames", fuzzFrames},
                                        {"handshake", fuzzHandshake},
                                        {"parsers", fuzzParsers},
                                        {"ring", fuzzRing},
                                        {"stock", fuzzStock}}) {
      if (name != nullptr && strcmp(name, known) == 0) return target;
    }
    fputs("set ERRAND_FUZZ_TARGET to connection, dispatch, frames, handshake, parsers, ring or stock\n",
          stderr);
    _Exit(2);
  }();
  Input input({reinterpret_cast<const char*>(data), sizeBytes});
  kTarget(input);
  return 0;
}
