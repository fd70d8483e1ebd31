#pragma once

// How a test steers the NIC model of its own process. Nothing is linked: the functions are looked up in the
// preloaded library. docs/nic-model.md lists the settings and the counters.

#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <string>

extern "C" {

/// Changes a setting of one context, or with context 0 of all open and later ones. Contexts are numbered
/// from 1 in the order opened. Returns 0, or -1 for an unknown context, name or value.
int nicModelSet(uint64_t context, const char* name, const char* value);

/// Reads a counter of this process. Returns 0, or -1 for an unknown name.
int nicModelCounter(const char* name, uint64_t* value);

/// Moves queue pairs to the error state with IBV_EVENT_QP_FATAL; 0 stands for every context, or every
/// number. DC targets have no error state and are left alone. Returns how many it moved.
int nicModelFailQp(uint64_t context, uint32_t qpNumber);

/// Waits until the model has seen all that was posted and has nothing in flight. Work that is held or waits
/// for a timer is not waited for. Returns 0, or -1 after ten seconds.
int nicModelSettle();
}

/// The same functions for C++ tests. They throw where those return -1, and outside tests/nic/run.
namespace nic_model {

inline constexpr uint64_t kAllContexts = 0;

inline bool present() { return dlsym(RTLD_DEFAULT, "nicModelSet") != nullptr; }

template <typename Function>
Function* lookUp(const char* name) {
  void* symbol = dlsym(RTLD_DEFAULT, name);
  if (symbol == nullptr) throw std::runtime_error("the NIC model is not loaded: use tests/nic/run");
  return reinterpret_cast<Function*>(symbol);
}

inline void set(const std::string& name, const std::string& value, uint64_t context = kAllContexts) {
  if (lookUp<decltype(nicModelSet)>("nicModelSet")(context, name.c_str(), value.c_str()) != 0) {
    throw std::invalid_argument("the NIC model refused " + name + "=" + value);
  }
}

inline void set(const std::string& name, uint64_t value, uint64_t context = kAllContexts) {
  set(name, std::to_string(value), context);
}

inline uint64_t counter(const std::string& name) {
  uint64_t value = 0;
  if (lookUp<decltype(nicModelCounter)>("nicModelCounter")(name.c_str(), &value) != 0) {
    throw std::invalid_argument("the NIC model has no counter " + name);
  }
  return value;
}

/// The number of the context that this process opened last.
inline uint64_t lastContext() { return counter("contexts_opened"); }

inline int failQp(uint64_t context, uint32_t qpNumber = 0) {
  return lookUp<decltype(nicModelFailQp)>("nicModelFailQp")(context, qpNumber);
}

inline void settle() {
  if (lookUp<decltype(nicModelSettle)>("nicModelSettle")() != 0) {
    throw std::runtime_error("the NIC model is still busy after ten seconds");
  }
}

}  // namespace nic_model
