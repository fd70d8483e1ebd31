// A ring is a queue until its peer scribbles on it, and stays within its memory afterwards.
#include <errand/transport/shm/ring.h>

#include <deque>

#include "fuzz.h"

namespace errand::test {

void fuzzRing(Input& input) {
  using Found = detail::RingReader::Found;
  std::vector<uint64_t> words(32 << input.below(4));
  const MutableBytes memory = std::as_writable_bytes(std::span(words));
  std::atomic<uint64_t> consumed = 0;
  detail::RingWriter writer(memory, consumed);
  detail::RingReader reader(memory, consumed);
  std::deque<std::pair<detail::FrameTag, std::string>> queue;
  bool scribbled = false;

  while (!input.empty()) {
    const size_t deed = input.below(16);
    if (deed < 7) {
      std::string frame(input.take(input.below(32)));
      // Repeated, so that words which could pass for headers lie all over it.
      for (size_t copies = input.below(5); copies > 0; --copies) frame += frame;
      frame.resize(std::min(frame.size(), writer.maxFrameBytes()));
      std::byte* room = writer.claim(frame.size());
      if (room == nullptr) continue;
      frame.copy(reinterpret_cast<char*>(room), frame.size());
      writer.commit(queue.emplace_back(input.number(), frame).first, frame.size());
      if (deed % 2 == 0) writer.expectMore(frame.size());
    } else if (deed < 14) {
      detail::FrameTag tag = 0;
      Bytes frame;
      const Found found = reader.next(tag, frame);
      if (found == Found::Corruption) return check(scribbled, "a sound ring was taken for corrupt");
      const std::string got(detail::asText(frame));
      reader.publish();
      if (scribbled) continue;
      check((found == Found::Frame) != queue.empty(), "a frame was lost or invented");
      if (queue.empty()) continue;
      check(queue.front() == std::pair(tag, got), "a frame was damaged");
      queue.pop_front();
    } else {
      const uint64_t value = input.number();
      scribbled = true;
      if (deed == 14) consumed = value;
      if (deed == 15) words[input.below(words.size() / 8) * 8] = value | (1 + 2 * input.below(4)) << 16;
    }
  }
}

}  // namespace errand::test
