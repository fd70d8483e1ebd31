// How a test steers the model of the CUDA driver. Nothing is linked, so the same test runs on a real GPU.
#pragma once

#include <dlfcn.h>

#include <cstdint>

extern "C" {
/// The next `count` calls of this function give `code`. For "device", work on streams fails until `count` is
/// set to 0 again.
void cudaModelFail(const char* function, unsigned code, unsigned count);
/// While it is paused, no stream makes progress.
void cudaModelPause(bool paused);
/// How often a function was called. "blocking" counts the calls that would have made their thread wait for
/// the device, "misuse" those that break the driver's rules, and "opened" the IPC handles that are open.
uint64_t cudaModelCount(const char* name);
}

namespace cuda_model {

template <class Function>
Function* lookUp(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
}

inline bool present() { return lookUp<decltype(cudaModelCount)>("cudaModelCount") != nullptr; }
inline void fail(const char* function, unsigned code, unsigned count = 1) {
  lookUp<decltype(cudaModelFail)>("cudaModelFail")(function, code, count);
}
inline void pause(bool paused) { lookUp<decltype(cudaModelPause)>("cudaModelPause")(paused); }
inline uint64_t count(const char* name) { return lookUp<decltype(cudaModelCount)>("cudaModelCount")(name); }

}  // namespace cuda_model
