#include <errand/rpc/message/metadata_codec.h>
#include <errand/transport/base/text.h>

#include <cstring>

namespace errand {
namespace detail {
namespace {

FieldHeader headerAt(const char* at) {
  FieldHeader header{};
  std::memcpy(&header, at, sizeof header);
  return header;
}

size_t bytesFor(std::string_view key, std::string_view value) {
  return sizeof(FieldHeader) + key.size() + value.size();
}

}  // namespace

Error MetadataAccess::tooMuch(const Metadata& metadata) {
  return tooLarge(metadata.size_, "the limit on metadata", Metadata::kMaxBytes);
}

// Only for one that is empty, or whose bytes are about to be replaced.
void MetadataAccess::reserve(Metadata& metadata, size_t sizeBytes) {
  metadata.bytes_ = std::make_unique_for_overwrite<char[]>(sizeBytes);
  metadata.capacity_ = sizeBytes;
}

void MetadataAccess::decode(Bytes encoded, Metadata& into) {
  into.size_ = 0;
  if (isUnlikely(encoded.size() > into.capacity_)) reserve(into, encoded.size());
  // First, since the peer may be changing them.
  copyBytes(reinterpret_cast<std::byte*>(into.bytes_.get()), encoded);
  size_t sound = 0;
  while (sound + sizeof(FieldHeader) <= encoded.size()) {
    const FieldHeader header = headerAt(into.bytes_.get() + sound);
    const size_t next = sound + sizeof header + header.sizeBytes;
    if (header.type > header.sizeBytes || next > encoded.size()) break;
    sound = next;
  }
  into.size_ = sound;
}

bool MetadataAccess::hasKeyOfLength(const Metadata& metadata, size_t length) {
  for (size_t at = 0; at < metadata.size_;) {
    const FieldHeader header = headerAt(metadata.bytes_.get() + at);
    if (header.type == length) return true;
    at += sizeof header + header.sizeBytes;
  }
  return false;
}

inline void MetadataAccess::append(Metadata& metadata, std::string_view key, std::string_view value) {
  ByteWriter out(reinterpret_cast<std::byte*>(metadata.bytes_.get()) +
                 std::exchange(metadata.size_, metadata.size_ + bytesFor(key, value)));
  out.write(FieldHeader{static_cast<uint16_t>(key.size()), static_cast<uint16_t>(key.size() + value.size())});
  out.put(textBytes(key));
  out.put(textBytes(value));
}

// In new memory, since `key` and `value` may lie in the old.
void MetadataAccess::rebuildWith(Metadata& metadata, std::string_view key, std::string_view value) {
  if (key.size() + value.size() > UINT16_MAX)
    raise(tooLarge(bytesFor(key, value), "the limit on metadata", Metadata::kMaxBytes));
  Metadata rebuilt;
  reserve(rebuilt,
          std::min<size_t>(metadata.size_, Metadata::kMaxBytes) + metadata.size_ + bytesFor(key, value));
  bool placed = false;
  for (const auto& [oldKey, oldValue] : metadata) {
    if (oldKey != key) {
      append(rebuilt, oldKey, oldValue);
    } else if (!std::exchange(placed, true)) {
      append(rebuilt, key, value);
    }
  }
  if (!placed) append(rebuilt, key, value);
  metadata = std::move(rebuilt);
}

}  // namespace detail

using detail::MetadataAccess;

Metadata::Iterator::Iterator(const char* at, const char* end) : at_(at), end_(end) {
  if (at == end) return;
  const detail::FieldHeader header = detail::headerAt(at);
  const std::string_view both(at + sizeof header, header.sizeBytes);
  entry_ = {both.substr(0, header.type), both.substr(header.type)};
}

Metadata::Metadata(const Metadata& other) { MetadataAccess::decode(MetadataAccess::encoded(other), *this); }

[[gnu::hot, gnu::flatten]] void Metadata::set(std::string_view key, std::string_view value) {
  const bool fits = size_ + detail::bytesFor(key, value) <= std::min(capacity_, kMaxBytes);
  if (!fits || (MetadataAccess::hasKeyOfLength(*this, key.size()) && get(key)))
    return MetadataAccess::rebuildWith(*this, key, value);
  MetadataAccess::append(*this, key, value);
}

[[gnu::noinline]] std::optional<std::string_view> Metadata::get(std::string_view key) const {
  for (const auto& entry : *this) {
    if (entry.first == key) return entry.second;
  }
  return std::nullopt;
}

}  // namespace errand
