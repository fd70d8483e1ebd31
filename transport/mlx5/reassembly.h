#pragma once

#include <errand/transport/mlx5/tag_commands.h>

#include <map>
#include <new>
#include <optional>

namespace errand::detail::mlx5 {

class TagChannel;

/// The messages of which a multi-packet queue has had only the first fragments. Only the first says whose it
/// is, so the others are known by their source. A link has at most one, of at most one buffer.
class Reassembly : Immovable {
 public:
  using Source = TagCqe::Source;

  struct Partial {
    /// False if the message would be too long.
    bool tryAppend(Bytes fragment) {
      if (fragment.size() > Slot::kBytes - bytes.size()) return false;
      append(bytes, fragment);
      return true;
    }

    Source source;
    /// It has a tag, and so is in the device's count of unexpected messages.
    bool unexpected;
    ByteVector bytes{};
  };

  /// Null if it has none.
  Partial* partialOf(TagChannel& owner) {
    const auto found = partials_.find(&owner);
    return found != partials_.end() ? &found->second : nullptr;
  }
  /// Whose message that source is sending. Null if nobody's.
  TagChannel* ownerOf(const Source& source) const {
    const auto found = owners_.find(source);
    return found != owners_.end() ? found->second : nullptr;
  }
  /// The source has gone on to another message.
  void forget(const Source& source) { owners_.erase(source); }

  /// `owner` has none. False if there is no memory for it.
  bool tryBegin(TagChannel& owner, const Source& source, bool unexpected, Bytes first) {
    try {
      Partial partial{source, unexpected};
      partial.bytes.reserve(Slot::kBytes);
      append(partial.bytes, first);
      partials_.emplace(&owner, std::move(partial));
      owners_[source] = &owner;
    } catch (const std::bad_alloc&) {
      partials_.erase(&owner);
      return false;
    }
    return true;
  }

  std::optional<Partial> remove(TagChannel& owner) {
    auto node = partials_.extract(&owner);
    if (node.empty()) return std::nullopt;
    if (ownerOf(node.mapped().source) == &owner) forget(node.mapped().source);
    return std::move(node.mapped());
  }

 private:
  std::map<TagChannel*, Partial> partials_;
  std::map<Source, TagChannel*> owners_;
};

}  // namespace errand::detail::mlx5
