#include <errand/protocols/remote_memory.h>

#include <errand/transport/base/codec.h>
#include <errand/transport/base/text.h>

namespace errand {

using namespace detail;

namespace {

constexpr uint32_t kMagic = 0x4b4d5245;  // "ERMK"
constexpr uint32_t kVersion = 1;

struct Body {
  uint32_t magic;
  uint32_t version;
  rma::Name name;
  uint64_t sizeBytes;
};
constexpr size_t kPackedBytes = 48;
static_assert(sizeof(Body) + sizeof(uint64_t) == kPackedBytes);

// FNV-1a. It tells damage from staleness; what guards a region is its secret.
uint64_t checksumOf(const Body& body) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const std::byte byte : bytesOf(body)) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace

std::vector<std::byte> MemoryKey::pack() const {
  const Body body{kMagic, kVersion, name_, sizeBytes_};
  std::vector<std::byte> packed(kPackedBytes);
  ByteWriter out(packed.data());
  out.write(body);
  out.write(checksumOf(body));
  return packed;
}

Result<MemoryKey> MemoryKey::unpack(Bytes packed) {
  ByteReader start(packed);
  const auto magic = start.read<uint32_t>();
  const auto version = start.read<uint32_t>();
  if (!start.ok() || magic != kMagic) return Error(ErrorCode::InvalidArgument, "this is not a memory key");
  if (version != kVersion) {
    return Error(ErrorCode::Unimplemented,
                 concat("the memory key is of version ", version, ", and only ", kVersion, " is known"));
  }
  ByteReader reader(packed);
  const auto body = reader.read<Body>();
  if (packed.size() != kPackedBytes || reader.read<uint64_t>() != checksumOf(body))
    return Error(ErrorCode::InvalidArgument, "the memory key is damaged");
  return MemoryKey(body.name, body.sizeBytes);
}

}  // namespace errand
