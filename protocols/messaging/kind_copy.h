#pragma once

#include <errand/protocols/base/cursor.h>
#include <errand/protocols/memory_kind.h>

namespace errand::detail {

/// Presents spans of a MemoryKind as a callback datatype, which no link reads or writes directly.
class KindPacker final : public Packer {
 public:
  KindPacker(MemoryKind& kind, const Source& spans) : kind_(kind), cursor_(spans) {}

  Status pack(uint64_t offset, MutableBytes into) override {
    cursor_.skip(offset - cursor_.offset());
    while (!into.empty()) {
      const size_t part = std::min(into.size(), cursor_.here().size());
      if (part == 0) return cursor_.copy(into);  // It is a callback itself.
      if (Status status = kind_.copyToHost(into.first(part), cursor_.here().first(part)); !status)
        return status;
      cursor_.skip(part);
      into = into.subspan(part);
    }
    return {};
  }

 private:
  MemoryKind& kind_;
  SourceCursor cursor_;
};

class KindUnpacker final : public Unpacker {
 public:
  KindUnpacker(MemoryKind& kind, const Destination& spans) : kind_(kind), cursor_(spans) {}

  Status unpack(uint64_t /*offset*/, Bytes piece) override {
    while (!piece.empty()) {
      const size_t part = std::min(piece.size(), cursor_.here().size());
      if (part == 0) return cursor_.copy(piece);  // It is a callback itself.
      if (Status status = kind_.copyFromHost(cursor_.here().first(part), piece.first(part)); !status)
        return status;
      cursor_.skip(part);
      piece = piece.subspan(part);
    }
    return {};
  }

 private:
  MemoryKind& kind_;
  DestinationCursor cursor_;
};

}  // namespace errand::detail
