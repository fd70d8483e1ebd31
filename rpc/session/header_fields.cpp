#include <errand/rpc/session/header_fields.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

static_assert(sizeof(wire::CallHeader) + 7 * sizeof(FieldHeader) + 4 * wire::kMaxSegments +
                  wire::kMaxChainBytes + Metadata::kMaxBytes + sizeof(wire::StreamPlace) + 12 <=
              wire::kMaxHeaderBytes);
static_assert(sizeof(wire::ReplyHeader) + 5 * sizeof(FieldHeader) + Metadata::kMaxBytes +
                  wire::kMaxErrorTextBytes + 4 + Error::kMaxDetailsBytes <=
              wire::kMaxHeaderBytes);

bool HeaderFields::decode(Bytes fields) {
  return forEachField(fields, [&](uint16_t type, Bytes value) {
    switch (type) {
      case wire::kSegmentWords:
        shape.segmentWords = value;
        break;
      case wire::kReferenceBytes:
        shape.referenceBytes = ByteReader(value).read<uint32_t>();
        break;
      case wire::kMessageId:
        shape.id = ByteReader(value).read<uint64_t>();
        break;
      case wire::kChain:
        chain = value.first(std::min(value.size(), wire::kMaxChainBytes) & ~size_t{7});
        break;
      case wire::kMetadata:
        metadata = value;
        break;
      case wire::kStreamPlace:
        streamPlace = value;
        break;
      case wire::kErrorText:
        errorText = value;
        break;
      case wire::kErrorDetails:
        errorDetails = value.first(std::min(value.size(), Error::kMaxDetailsBytes));
        break;
      case wire::kApplicationCode:
        applicationCode = ByteReader(value).read<uint32_t>();
        break;
      default:
        break;
    }
  });
}

void HeaderWriter::addShape(const MessageShape& shape) {
  addBytes(wire::kSegmentWords, shape.segmentWords);
  if (shape.referenceBytes != 0) addBytes(wire::kReferenceBytes, bytesOf(shape.referenceBytes));
  if (shape.id != 0) addBytes(wire::kMessageId, bytesOf(shape.id));
}

void HeaderWriter::addError(const Error& error) {
  addBytes(wire::kErrorText,
           textBytes(std::string_view(error.message()).substr(0, wire::kMaxErrorTextBytes)));
  if (const uint32_t code = error.applicationCode(); code != 0)
    addBytes(wire::kApplicationCode, bytesOf(code));
  addBytes(wire::kErrorDetails, textBytes(error.details()));
}

}  // namespace errand::detail
