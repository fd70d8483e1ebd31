#pragma once

#include <cerrno>
#include <map>
#include <memory>

#include "report.h"

namespace nic {

/// A context's objects of one kind, by handle. A second owner makes an object busy.
template <typename T>
using Table = std::map<uint32_t, std::shared_ptr<T>>;

template <typename T>
const std::shared_ptr<T>& find(const Table<T>& table, uint32_t handle) {
  auto found = table.find(handle);
  require(found != table.end(), EINVAL, "no such object");
  return found->second;
}

/// The object is destroyed when the caller has finished with it.
template <typename T>
std::shared_ptr<T> removeUnused(Table<T>& table, uint32_t handle) {
  require(find(table, handle).use_count() == 1, EBUSY, "the object is in use");
  return std::move(table.extract(handle).mapped());
}

}  // namespace nic
