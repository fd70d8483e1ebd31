// A shared-memory ring is a queue until a peer scribbles on it, and stays within its memory afterwards.
#include <errand/transport/shm/ring.h>

#include <deque>

#include "fuzz.h"

namespace errand::test {
namespace {

constexpr size_t kLargestRingBytes = 2048;

struct Ring {
  explicit Ring(size_t sizeBytes) : words(sizeBytes / 8) {}

  std::vector<uint64_t> words;
  std::atomic<uint64_t> consumed{0};
  detail::RingWriter writer{std::as_writable_bytes(std::span(words)), consumed};
  detail::RingReader reader{std::as_writable_bytes(std::span(words)), consumed};
  std::deque<std::pair<detail::FrameTag, std::string>> queue;
};

void writeFrame(Input& input, Ring& ring) {
  std::string frame(input.take(input.below(32)));
  // Repeated, so that words which could pass for headers lie all over it.
  for (size_t copies = input.below(5); copies > 0; --copies) frame += frame;
  frame.resize(std::min(frame.size(), ring.writer.maxFrameBytes()));
  std::byte* room = ring.writer.claim(frame.size());
  if (room == nullptr) return;
  frame.copy(reinterpret_cast<char*>(room), frame.size());
  ring.writer.commit(ring.queue.emplace_back(input.number(), frame).first, frame.size());
}

void scribble(Input& input, Ring& ring) {
  const uint64_t value = input.number();
  if (input.below(2) == 0) {
    ring.consumed = value;
    return;
  }
  const uint64_t stamp = 1 + 2 * input.below(4);
  ring.words[input.below(ring.words.size() / 8) * 8] = value | stamp << 16;
}

}  // namespace

void fuzzRing(Input& input) {
  using Found = detail::RingReader::Found;
  Ring ring(kLargestRingBytes >> input.below(4));
  bool scribbled = false;

  while (!input.empty()) {
    const size_t choice = input.below(32);
    if (choice < 14) {
      writeFrame(input, ring);
    } else if (choice < 28) {
      detail::FrameTag tag = 0;
      Bytes frame;
      const Found found = ring.reader.next(tag, frame);
      if (found == Found::Corruption) return check(scribbled, "a sound ring was taken for corrupt");
      const std::string got(detail::asText(frame));
      ring.reader.publish();
      if (scribbled) continue;
      check((found == Found::Frame) != ring.queue.empty(), "a frame was lost or invented");
      if (ring.queue.empty()) continue;
      check(ring.queue.front() == std::pair(tag, got), "a frame was damaged");
      ring.queue.pop_front();
    } else {
      scribbled = true;
      scribble(input, ring);
    }
  }
}

}  // namespace errand::test
