// Ownership of libibverbs objects.
#pragma once

#include <errand/transport/base/fd.h>

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>

namespace errand::detail {

/// The width of queue numbers and packet sequence numbers.
inline constexpr uint32_t k24Bits = 0xffffff;

struct VerbsDeleter {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_srq* queue) const { ibv_destroy_srq(queue); }
  void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
  void operator()(ibv_dm* memory) const { ibv_free_dm(memory); }
  void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
};

template <class T>
using Owned = std::unique_ptr<T, VerbsDeleter>;

inline bool hasStandardDescriptor(const ibv_context& context) {
  return isStandardDescriptor(context.cmd_fd) || isStandardDescriptor(context.async_fd);
}
inline bool hasStandardDescriptor(const ibv_comp_channel& channel) {
  return isStandardDescriptor(channel.fd);
}

/// Makes an object whose descriptors libibverbs keeps, so that they cannot be moved afterwards. On failure
/// it is null, with `errno` set.
template <class T>
Owned<T> createWithDescriptors(auto create) {
  // A guard takes only what is vacant, so a number that another thread frees meanwhile can slip through.
  constexpr int kAttempts = 8;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const StandardDescriptorGuard guard;
    if (Owned<T> made(create()); !made || !hasStandardDescriptor(*made)) return made;
  }
  errno = EMFILE;
  return nullptr;
}

}  // namespace errand::detail
