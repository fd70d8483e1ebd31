#include <errand/protocols/connection/peer_facts.h>

#include <errand/protocols/base/wire.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

struct Number {
  wire::Field field;
  uint64_t PeerFacts::*member;
  uint64_t least;
  uint64_t most = 1ULL << 55;
};

constexpr Number kNumbers[] = {
    {wire::kFeatures, &PeerFacts::features, 0, UINT64_MAX},
    {wire::kIncarnation, &PeerFacts::incarnation, 1, UINT64_MAX},
    {wire::kWantedIncarnation, &PeerFacts::wantedIncarnation, 0, UINT64_MAX},
    {wire::kConnections, &PeerFacts::connections, 0},
    {wire::kCreditBytes, &PeerFacts::creditBytes, 256 << 10, 16ULL << 30},
    {wire::kMaxMessageBytes, &PeerFacts::maxMessageBytes, 1},
    {wire::kMaxBulkBytes, &PeerFacts::maxBulkBytes, 1},
    {wire::kWindowCalls, &PeerFacts::windowCalls, 1},
    {wire::kWindowBytes, &PeerFacts::windowBytes, 1},
    {wire::kMaxActors, &PeerFacts::maxActors, 1},
};

}  // namespace

PeerFacts PeerFacts::of(const Options& options, uint64_t incarnation, std::vector<std::string> transports) {
  return {.incarnation = incarnation,
          .transports = std::move(transports),
          .creditBytes = options.creditBytes,
          .maxMessageBytes = options.maxMessageBytes,
          .maxBulkBytes = options.maxBulkBytes,
          .windowCalls = options.windowCalls,
          .windowBytes = options.windowBytes,
          .maxActors = options.maxActorsPerConnection};
}

void PeerFacts::encode(ByteVector& to) const {
  for (const Number& number : kNumbers) appendField(to, number.field, bytesOf(this->*number.member));
  std::string names;
  for (const std::string& name : transports) names += names.empty() ? name : "," + name;
  appendField(to, wire::kTransports, textBytes(names));
  if (!continues.empty()) appendField(to, wire::kContinues, continues);
}

Result<PeerFacts> PeerFacts::decode(Bytes fields) {
  PeerFacts facts;
  bool sound = forEachField(fields, [&](uint16_t type, Bytes value) {
    if (type == wire::kTransports) facts.transports = splitList(printable(asText(value), 256));
    if (type == wire::kContinues) facts.continues.assign(value.begin(), value.end());
    for (const Number& number : kNumbers) {
      if (number.field == type) facts.*number.member = ByteReader(value).read<uint64_t>();
    }
  });
  for (const Number& number : kNumbers) {
    sound = sound && facts.*number.member >= number.least && facts.*number.member <= number.most;
  }
  if (!sound) return Error(ErrorCode::Protocol, "the peer's greeting is malformed");
  return facts;
}

}  // namespace errand::detail
