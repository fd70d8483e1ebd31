#pragma once

#include <errand/transport/base/types.h>

#include <capnp/message.h>

#include <cstring>
#include <optional>

namespace errand::detail {

/// Takes a Cap'n Proto builder back to an earlier state, which is far cheaper than making another. This is
/// the only code that looks inside a builder.
///
/// While a message has one segment, building it changes one word of the builder: the pointer to the end of
/// what is allocated. Another word stays null until there is a second segment. In a build of Cap'n Proto that
/// behaves otherwise, rewinding is never `possible()`, and each message needs a new builder.
class Rewind : Immovable {
 public:
  /// Where those two words are in a `capnp::MessageBuilder`.
  struct Layout {
    size_t endOffset;
    size_t moreSegmentsOffset;
  };
  /// Finds them by watching what using a builder changes. Empty if this build is not recognised.
  static std::optional<Layout> probe();

  /// The builder must have allocated its first segment. Its own capability table must never be used.
  Rewind(capnp::MessageBuilder& builder, const std::optional<Layout>& layout);

  /// Whether the build is recognised and the message has one segment.
  bool possible() const { return load(moreSegments_) == nullptr; }

  /// The end of what is allocated. Meaningful only while rewinding is possible.
  const std::byte* end() const { return load(end_); }
  /// Frees all that was allocated from `end` on. The caller clears those bytes.
  void to(const std::byte* end) { std::memcpy(end_, &end, sizeof end); }

 private:
  static const std::byte* load(const void* word) {
    const std::byte* pointer = nullptr;
    std::memcpy(&pointer, word, sizeof pointer);
    return pointer;
  }

  // Without a layout these point into this object, at words that are not null.
  void* end_ = &standIn_;
  const void* moreSegments_ = &end_;
  void* standIn_ = this;
};

}  // namespace errand::detail
