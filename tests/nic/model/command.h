#pragma once

#include <rdma/ib_user_verbs.h>

#include <algorithm>

#include "base.h"
#include "report.h"

namespace nic {

/// One uverbs command, as written to the device. Request and reply each have a core part followed by the
/// driver's. A plain command leaves it to the structures where one ends; an extended one says so.
class Command {
 public:
  explicit Command(Bytes bytes) {
    require(bytes.size() >= sizeof(ib_uverbs_cmd_hdr), EINVAL, "the command has no header");
    auto header = load<ib_uverbs_cmd_hdr>(bytes.data());
    code_ = header.command;
    request_ = bytes.subspan(sizeof(header));
    if (extended()) {
      require(request_.size() >= sizeof(ib_uverbs_ex_cmd_hdr), EINVAL, "the command has no second header");
      auto second = load<ib_uverbs_ex_cmd_hdr>(request_.data());
      request_ = request_.subspan(sizeof(second));
      requestCoreBytes_ = header.in_words * 8;
      replyCoreBytes_ = header.out_words * 8;
      reply_ = {reinterpret_cast<uint8_t*>(second.response), replyCoreBytes_ + second.provider_out_words * 8};
    } else if (header.out_words != 0) {
      require(request_.size() >= sizeof(uint8_t*), EINVAL, "the command has no reply address");
      reply_ = {load<uint8_t*>(request_.data()), header.out_words * size_t{4}};
    }
    std::ranges::fill(reply_, 0);
  }

  uint32_t code() const { return code_; }
  bool extended() const { return (code_ & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0; }

  template <typename T>
  T request() {
    if (!extended()) requestCoreBytes_ = sizeof(T);
    require(request_.size() >= requestCoreBytes_, EINVAL, "the command is too short");
    return zeroExtend<T>(request_.first(requestCoreBytes_));
  }

  /// Call after request().
  template <typename T>
  T driverRequest() const {
    return zeroExtend<T>(request_.subspan(requestCoreBytes_));
  }

  template <typename T>
  void reply(const T& value) {
    if (!extended()) replyCoreBytes_ = std::min(sizeof(T), reply_.size());
    truncate(value, reply_.first(replyCoreBytes_));
  }

  /// Call after reply().
  template <typename T>
  void driverReply(const T& value) {
    truncate(value, reply_.subspan(replyCoreBytes_));
  }

  /// How much of an extended reply's core the caller has room for.
  size_t replyCoreBytes() const { return replyCoreBytes_; }

 private:
  template <typename T>
  static T zeroExtend(Bytes from) {
    T value{};
    std::memcpy(&value, from.data(), std::min(sizeof(T), from.size()));
    return value;
  }

  template <typename T>
  static void truncate(const T& value, std::span<uint8_t> to) {
    if (!to.empty()) std::memcpy(to.data(), &value, std::min(sizeof(T), to.size()));
  }

  uint32_t code_;
  Bytes request_;
  size_t requestCoreBytes_ = 0;
  std::span<uint8_t> reply_;
  size_t replyCoreBytes_ = 0;
};

}  // namespace nic
