#include <errand/rpc/message/metadata_codec.h>
#include <errand/transport/base/text.h>

namespace errand {
namespace detail {
namespace {

// The next call mostly has the same keys, and values of the same length.
void overwrite(std::string& text, std::string_view with) {
  if (text.size() != with.size()) text.resize(with.size());
  copyBytes(reinterpret_cast<std::byte*>(text.data()), textBytes(with));
}

}  // namespace

void MetadataAccess::recycle(Metadata& metadata) {
  constexpr size_t kMaxKeptEntries = 16, kMaxKeptBytes = 512;
  if (metadata.size_ > kMaxKeptEntries || encodedBytesOf(metadata) > kMaxKeptBytes) metadata = {};
  metadata.size_ = 0;
}

Status checkSizeOf(const Metadata& metadata) {
  const size_t sizeBytes = encodedBytesOf(metadata);
  return sizeBytes > Metadata::kMaxBytes ? tooLarge(sizeBytes, "the limit on metadata", Metadata::kMaxBytes) : Status();
}

void encodeMetadata(const Metadata& metadata, ByteWriter& out) {
  for (const auto& [key, value] : metadata) {
    out.write(FieldHeader{static_cast<uint16_t>(key.size()), static_cast<uint16_t>(key.size() + value.size())});
    out.put(textBytes(key));
    out.put(textBytes(value));
  }
}

void decodeMetadata(Bytes encoded, Metadata& into) {
  forEachField(encoded, [&](uint16_t keyBytes, Bytes both) {
    if (keyBytes <= both.size()) into.set(asText(both.first(keyBytes)), asText(both.subspan(keyBytes)));
  });
}

}  // namespace detail

void Metadata::set(std::string_view key, std::string_view value) {
  for (size_t i = 0; i < size_; ++i) {
    if (entries_[i].first != key) continue;
    entries_[i].second = value;
    return;
  }
  if (size_ == entries_.size()) [[unlikely]] {
    entries_.emplace_back(key, value);
  } else {
    detail::overwrite(entries_[size_].first, key);
    detail::overwrite(entries_[size_].second, value);
  }
  ++size_;
}

std::optional<std::string_view> Metadata::get(std::string_view key) const {
  for (const auto& entry : *this) {
    if (entry.first == key) return entry.second;
  }
  return std::nullopt;
}

}  // namespace errand
