#pragma once

#include <optional>
#include <vector>

#include "domain.h"

namespace nic {

/// A UMR WQE, decoded: it binds or invalidates a window or an indirect key. What is empty stays as it is.
struct KeyChange {
  /// `rest` follows the control segment. Returns what is wrong with it, or null.
  const char* decode(uint32_t target, Bytes rest);

  uint32_t key = 0;
  bool checksFree = false;
  bool checksQp = false;
  std::optional<bool> free;
  std::optional<uint8_t> variant;
  std::optional<uint32_t> qp;
  std::optional<uint64_t> start;
  std::optional<uint64_t> length;
  uint32_t access = 0;  // As ibv_access_flags, of which those in the mask change.
  uint32_t accessMask = 0;

  uint32_t entries = 0;
  std::vector<uint8_t> inlineTable;
  Segment table;  // Where the entries are, if not inline.
};

}  // namespace nic
