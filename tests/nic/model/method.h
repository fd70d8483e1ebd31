#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <algorithm>

#include "base.h"
#include "report.h"

namespace nic {

/// One uverbs ioctl: a method of an object, with its attributes.
class Method {
 public:
  explicit Method(ib_uverbs_ioctl_hdr& header) : header_(header) {}

  static constexpr uint32_t codeOf(uint32_t object, uint32_t method) { return object << 16 | method; }
  uint32_t code() const { return codeOf(header_.object_id, header_.method_id); }

  /// Whether the object is the driver's own, and not one that all devices have.
  bool ofDriver() const { return (header_.object_id & UVERBS_ID_NS_MASK) != 0; }

  Bytes input(uint16_t id) const {
    const ib_uverbs_attr& found = attribute(id);
    bool inlined = found.len <= sizeof(found.data);
    return {inlined ? reinterpret_cast<const uint8_t*>(&found.data) : reinterpret_cast<uint8_t*>(found.data),
            found.len};
  }

  template <typename T>
  T value(uint16_t id) const {
    Bytes bytes = input(id);
    require(bytes.size() == sizeof(T), EINVAL, "an attribute has the wrong size");
    return load<T>(bytes.data());
  }

  /// The caller's buffer, zeroed.
  std::span<uint8_t> output(uint16_t id) {
    ib_uverbs_attr& found = attribute(id);
    found.flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    std::span<uint8_t> buffer(reinterpret_cast<uint8_t*>(found.data), found.len);
    std::ranges::fill(buffer, 0);
    return buffer;
  }

  template <typename T>
  void reply(uint16_t id, const T& value) {
    std::span<uint8_t> to = output(id);
    require(to.size() >= sizeof(T), EINVAL, "an attribute has the wrong size");
    std::memcpy(to.data(), &value, sizeof(T));
  }

  /// The handle or descriptor of an object, given or to be returned.
  __u64& handle(uint16_t id) { return attribute(id).data; }

 private:
  ib_uverbs_attr& attribute(uint16_t id) const {
    std::span<ib_uverbs_attr> all(&header_.attrs[0], header_.num_attrs);
    auto found = std::ranges::find(all, id, &ib_uverbs_attr::attr_id);
    require(found != all.end(), EINVAL, "an attribute is missing");
    return *found;
  }

  ib_uverbs_ioctl_hdr& header_;
};

}  // namespace nic
