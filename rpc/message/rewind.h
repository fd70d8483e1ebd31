#pragma once

#include <errand/transport/base/error.h>

#include <capnp/common.h>

#include <cstring>

namespace errand::detail {

[[noreturn]] inline void refuseCapnpBuild() {
  raiseMisuse("Errand cannot reuse the messages of this build of Cap'n Proto");
}

/// Takes a Cap'n Proto builder back to an earlier state, in place of destroying it and making
/// another. While a message has one segment, using it changes a single word of a builder: its count of what
/// is allocated. Its users see to the rest: an object that has had a second segment is not rewound, and the
/// built-in capability table is never handed out.
class Rewind {
 public:
  static_assert(CAPNP_VERSION < 2'000'000, "check that message objects still change only as described above");

  /// Finds the word by what `use` changes, and undoes that. The object must stay where it is.
  template <class Message, class Use>
  Rewind(Message& message, Use use) {
    auto* bytes = reinterpret_cast<std::byte*>(&message);
    std::byte before[sizeof message];
    std::memcpy(before, bytes, sizeof before);
    use();
    int changes = 0;
    for (size_t at = 0; at < sizeof before; at += sizeof marked_) {
      if (std::memcmp(before + at, bytes + at, sizeof marked_) == 0) continue;
      ++changes;
      word_ = bytes + at;
      std::memcpy(&marked_, before + at, sizeof marked_);
    }
    if (changes != 1) refuseCapnpBuild();
    restore();
  }

  /// Makes the present state the one to go back to.
  void mark() { std::memcpy(&marked_, word_, sizeof marked_); }
  /// The word as it is now.
  uint64_t state() const {
    uint64_t word = 0;
    std::memcpy(&word, word_, sizeof word);
    return word;
  }
  void restore() const { std::memcpy(word_, &marked_, sizeof marked_); }

 private:
  std::byte* word_ = nullptr;
  uint64_t marked_ = 0;
};

}  // namespace errand::detail
