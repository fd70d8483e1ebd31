#include <errand/transport/cuda/host_check.h>

#include <errand/transport/base/text.h>
#include <errand/transport/cuda/driver.h>

#include <dlfcn.h>
#include <link.h>

namespace errand::detail {
namespace {

class LoadedDriver final : public LoopService {
 public:
  using Query = decltype(cuda::Driver::pointerGetAttributes);

  explicit LoadedDriver(Loop&) {}

  /// Null while the program has no driver. The libraries are searched again only once it has loaded more.
  Query query() {
    if (query_ != nullptr || dl_iterate_phdr(&LoadedDriver::visit, this) != kFound) return query_;
    if (void* library = dlopen(cuda::kLibrary, RTLD_NOW | RTLD_NOLOAD))
      query_ = reinterpret_cast<Query>(dlsym(library, "cuPointerGetAttributes"));
    return query_;
  }

 private:
  static constexpr int kNext = 0, kUnchanged = 1, kFound = 2;

  static int visit(dl_phdr_info* library, size_t, void* argument) {
    auto& self = *static_cast<LoadedDriver*>(argument);
    const std::string_view name = library->dlpi_name;
    // The program itself comes first, and has no name.
    if (name.empty())
      return std::exchange(self.loads_, library->dlpi_adds) == library->dlpi_adds ? kUnchanged : kNext;
    return name.find("libcuda.so") != std::string_view::npos ? kFound : kNext;
  }

  Query query_ = nullptr;
  unsigned long long loads_ = 0;
};

}  // namespace

Status checkNotOnDevice(Loop& loop, std::span<const Bytes> pieces) {
  const LoadedDriver::Query query = pieces.empty() ? nullptr : loop.service<LoadedDriver>().query();
  for (const Bytes piece : pieces.first(query != nullptr ? pieces.size() : 0)) {
    if (piece.empty()) continue;
    const auto facts = cuda::PointerFacts::of(query, piece.data());
    if (!facts.onDevice || facts.managed) continue;
    return Error(ErrorCode::InvalidArgument,
                 concat("the memory is of the wrong kind: it is on GPU ", facts.ordinal,
                        ", and was passed as host memory; name its CudaMemory"));
  }
  return {};
}

}  // namespace errand::detail
