// A program that knows nothing of Errand, and calls into a plugin from a thread that is older than the plugin
// and from one that is newer.
#include <dlfcn.h>

#include <cstdio>
#include <thread>

int main(int, char** argv) {
  void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  const auto total = reinterpret_cast<int (*)()>(plugin != nullptr ? dlsym(plugin, "total") : nullptr);
  if (total == nullptr) return puts(dlerror());
  printf("total %d", total());
  std::thread([&] { printf(", and %d\n", total()); }).join();
  return dlclose(plugin);
}
