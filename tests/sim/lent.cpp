#include "lent.h"

#include <algorithm>

namespace workload {

using namespace errand;

Lent::Lent(Run& run, size_t sizeBytes) : run_(run), loan_(run.lend(sizeBytes)) {}

std::vector<MutableBytes> Lent::cut() {
  std::vector<MutableBytes> pieces;
  MutableBytes rest = bytes();
  for (uint64_t more = run_.below(6); more > 0; --more) {
    pieces.push_back(rest.first(run_.oneIn(5) ? 0 : run_.below(rest.size() + 1)));
    rest = rest.subspan(pieces.back().size());
  }
  pieces.push_back(rest);
  return pieces;
}

Source Lent::source() {
  if (run_.oneIn(2)) return Bytes(bytes());
  if (run_.oneIn(2)) return {*this, bytes().size()};
  for (const MutableBytes piece : cut()) sources_.emplace_back(piece);
  return std::span<const Bytes>(sources_);
}

Destination Lent::destination() {
  if (run_.oneIn(2)) return bytes();
  if (run_.oneIn(2)) return {*this, bytes().size()};
  return std::span<const MutableBytes>(destinations_ = cut());
}

void Lent::takeBack() {
  takenBack_ = true;
  loan_.takeBack();
  sources_ = {};
  destinations_ = {};
}

Status Lent::admit(uint64_t offset, size_t sizeBytes) {
  const bool sound = !takenBack_ && offset >= reached_ && offset + sizeBytes <= bytes().size();
  run_.require(sound, "a datatype's callback ran too late, out of order or out of range");
  reached_ = offset + sizeBytes;
  if (sound && reached_ <= failAt_) return {};
  failed_ = true;
  run_.cover("a datatype's callback failed");
  return Error(ErrorCode::Failed, "as planned");
}

Status Lent::pack(uint64_t offset, MutableBytes into) {
  Status status = admit(offset, into.size());
  if (status) std::copy_n(bytes().data() + offset, into.size(), into.data());
  return status;
}

Status Lent::unpack(uint64_t offset, Bytes piece) {
  Status status = admit(offset, piece.size());
  if (status) std::copy(piece.begin(), piece.end(), bytes().data() + offset);
  return status;
}

}  // namespace workload
