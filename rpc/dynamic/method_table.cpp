#include <errand/rpc/dynamic/method_table.h>

#include <errand/transport/base/error.h>
#include <errand/transport/base/text.h>

#include <array>
#include <atomic>
#include <string>
#include <tuple>

namespace errand::detail {
namespace {

constexpr size_t kMaxInternedMethods = 100'000;
constexpr size_t kMaxInternedNameBytes = 255;

struct InternedMethod {
  MethodInfo info;
  const std::string interfaceName;
  const std::string name;
  const InternedMethod* next;
};

// Entries are only ever added, so no lock is needed, which a forked child could find taken.
constinit std::array<std::atomic<const InternedMethod*>, 1024> methodBuckets{};
constinit std::atomic<size_t> internedMethods = 0;

auto identityOf(const MethodInfo& method) {
  return std::tuple(method.interfaceId, method.index, method.interfaceName.substr(0, kMaxInternedNameBytes),
                    method.name, method.reentrant, method.timeout, method.idempotent, method.streaming);
}

}  // namespace

const MethodInfo& internMethod(const MethodInfo& method) {
  auto& bucket = methodBuckets[(method.interfaceId + method.index) % methodBuckets.size()];
  const InternedMethod* head = bucket.load();
  for (const InternedMethod* entry = head; entry != nullptr; entry = entry->next) {
    if (identityOf(entry->info) == identityOf(method)) return entry->info;
  }
  if (internedMethods++ >= kMaxInternedMethods) {
    throw Exception(ErrorCode::Overloaded,
                    concat("this process has used ", kMaxInternedMethods, " different dynamic methods"));
  }
  auto* entry = new InternedMethod{method, std::string(method.interfaceName.substr(0, kMaxInternedNameBytes)),
                                   std::string(method.name), head};
  entry->info.interfaceName = entry->interfaceName;
  entry->info.name = entry->name;
  // Two threads may add the same method at once, which only wastes an entry.
  while (!bucket.compare_exchange_weak(entry->next, entry)) {
  }
  return entry->info;
}

}  // namespace errand::detail
