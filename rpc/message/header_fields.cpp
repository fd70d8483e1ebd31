#include <errand/rpc/message/header_fields.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

bool HeaderFields::decode(Bytes fields) {
  return forEachField(fields, [&](uint16_t type, Bytes value) {
    if (type == wire::kSegmentWords) shape.segmentWords = value;
    if (type == wire::kReferenceBytes) shape.referenceBytes = ByteReader(value).read<uint32_t>();
    if (type == wire::kMessageId) shape.id = ByteReader(value).read<uint64_t>();
    if (type == wire::kChain) chain = value.first(std::min(value.size(), wire::kMaxChainBytes) & ~size_t{7});
    if (type == wire::kErrorText) errorText = value;
    if (type == wire::kMetadata) metadata = value;
    if (type == wire::kApplicationCode) applicationCode = ByteReader(value).read<uint32_t>();
    if (type == wire::kErrorDetails)
      errorDetails = value.first(std::min(value.size(), Error::kMaxDetailsBytes));
    if (type == wire::kStreamPlace) streamPlace = ByteReader(value).read<wire::StreamPlace>();
  });
}

Block HeaderFields::encodeAfter(Bytes fixed, BlockPool& pool) const {
  const std::pair<uint16_t, Bytes> fields[] = {
      {wire::kSegmentWords, shape.segmentWords},
      {wire::kChain, chain},
      {wire::kErrorText, errorText},
      {wire::kReferenceBytes, shape.referenceBytes != 0 ? bytesOf(shape.referenceBytes) : Bytes()},
      {wire::kStreamPlace, streamPlace ? bytesOf(*streamPlace) : Bytes()},
      {wire::kMetadata, metadata},
      {wire::kApplicationCode, applicationCode != 0 ? bytesOf(applicationCode) : Bytes()},
      {wire::kErrorDetails, errorDetails},
      {wire::kMessageId, shape.id != 0 ? bytesOf(shape.id) : Bytes()},
  };
  size_t sizeBytes = fixed.size();
  for (const auto& [type, value] : fields)
    sizeBytes += value.empty() ? 0 : sizeof(FieldHeader) + value.size();
  Block block(pool, sizeBytes);
  ByteWriter out(block.data());
  out.put(fixed);
  for (const auto& [type, value] : fields) {
    if (value.empty()) continue;
    out.write(FieldHeader{type, static_cast<uint16_t>(value.size())});
    out.put(value);
  }
  return block;
}

Result<ByteVector> encodeMetadata(const Metadata& metadata) {
  size_t sizeBytes = 0;
  for (const auto& [key, value] : metadata) sizeBytes += sizeof(FieldHeader) + key.size() + value.size();
  if (sizeBytes > Metadata::kMaxBytes)
    return tooLarge(sizeBytes, "the limit on metadata", Metadata::kMaxBytes);
  ByteVector encoded;
  for (const auto& [key, value] : metadata)
    appendField(encoded, static_cast<uint16_t>(key.size()), textBytes(key + value));
  return encoded;
}

Metadata decodeMetadata(Bytes encoded) {
  Metadata metadata;
  forEachField(encoded, [&](uint16_t keyBytes, Bytes both) {
    if (keyBytes <= both.size()) metadata.set(asText(both.first(keyBytes)), asText(both.subspan(keyBytes)));
  });
  return metadata;
}

}  // namespace errand::detail
