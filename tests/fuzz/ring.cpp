// Each way of a shared-memory link is a queue until a peer scribbles on it, and stays within its memory
// afterwards.
#include <support/duplex_pair.h>

#include <deque>

#include "fuzz.h"

namespace errand::test {
namespace {

constexpr size_t kLargestRingBytes = 2048;

using Queue = std::deque<std::pair<detail::FrameTag, std::string>>;

void writeFrame(Input& input, detail::Duplex& end, Queue& queue) {
  std::string frame(input.take(input.below(32)));
  // Repeated, so that words which could pass for headers lie all over it.
  for (size_t copies = input.below(5); copies > 0; --copies) frame += frame;
  frame.resize(std::min(frame.size(), end.ring().maxFrameBytes()));
  const size_t manner = input.below(4);
  end.preferBox(manner % 2 == 1);
  const MutableBytes known = end.knownRoom();
  check(known.size() < kLargestRingBytes, "the known room is larger than the ring");
  std::byte* room = frame.size() < known.size() ? known.data() : end.claim(frame.size());
  if (room == nullptr) return;
  frame.copy(reinterpret_cast<char*>(room), frame.size());
  end.commit(queue.emplace_back(input.number(), frame).first, frame.size(), false);
  if (manner >= 2) end.ring().expectMore(frame.size());
}

void scribble(Input& input, DuplexPair::Memory& memory) {
  const uint64_t value = input.number();
  const size_t place = input.below(3);
  if (place == 0) {
    memory.consumed = value;
    return;
  }
  std::vector<uint64_t>& words = place == 1 ? memory.ring : memory.boxes;
  const uint64_t stamp = 1 + 2 * input.below(4);
  words[input.below(words.size() / 8) * 8] = value | stamp << 16;
}

}  // namespace

void fuzzRing(Input& input) {
  using Found = detail::Duplex::Found;
  DuplexPair pair(kLargestRingBytes >> input.below(4));
  std::array<Queue, 2> queues;
  bool scribbled = false;

  while (!input.empty()) {
    const size_t choice = input.below(32);
    const size_t way = choice % 2;
    Queue& queue = queues[way];
    if (choice < 14) {
      writeFrame(input, pair.ends[way], queue);
    } else if (choice < 28) {
      detail::Duplex& reader = pair.ends[1 - way];
      detail::FrameTag tag = 0;
      Bytes frame;
      Found found = choice < 20 ? reader.nextInRing(tag, frame) : Found::Nothing;
      if (found == Found::Nothing) found = reader.next(tag, frame);
      if (found == Found::Corruption) return check(scribbled, "a sound ring was taken for corrupt");
      const std::string got(detail::asText(frame));
      reader.publish();
      if (scribbled) continue;
      check((found == Found::Frame) != queue.empty(), "a frame was lost or invented");
      if (queue.empty()) continue;
      check(queue.front() == std::pair(tag, got), "a frame was damaged");
      queue.pop_front();
    } else {
      scribbled = true;
      scribble(input, pair.from[way]);
    }
  }
}

}  // namespace errand::test
