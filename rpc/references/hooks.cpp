#include <errand/rpc/references/hooks.h>

#include <capnp/capability.h>

#if CAPNP_VERSION >= 1'000'000
#define ERRAND_CALL_HINTS , CallHints
#else
#define ERRAND_CALL_HINTS
#endif

namespace errand::detail {
namespace {

constexpr char kBrand = 0;

class Hook final : public capnp::ClientHook {
 public:
  explicit Hook(AnyRef carried) : reference(std::move(carried)) {}

  capnp::Request<capnp::AnyPointer, capnp::AnyPointer> newCall(
      uint64_t, uint16_t, kj::Maybe<capnp::MessageSize> ERRAND_CALL_HINTS) override {
    refuse();
  }
  VoidPromiseAndPipeline call(uint64_t, uint16_t,
                              kj::Own<capnp::CallContextHook>&& ERRAND_CALL_HINTS) override {
    refuse();
  }
  kj::Maybe<ClientHook&> getResolved() override { return nullptr; }
  kj::Maybe<kj::Promise<kj::Own<ClientHook>>> whenMoreResolved() override { return nullptr; }
  kj::Own<ClientHook> addRef() override { return kj::heap<Hook>(reference); }
  const void* getBrand() override { return &kBrand; }
  kj::Maybe<int> getFd() override { return nullptr; }

  const AnyRef reference;

 private:
  [[noreturn]] static void refuse() {
    raiseMisuse("to call an interface-typed field, make an errand::Ref from it");
  }
};

class PromiseHook final : public capnp::PipelineHook {
 public:
  explicit PromiseHook(std::function<AnyRef(FieldPath)> promiseOf) : promiseOf_(std::move(promiseOf)) {}

  using PipelineHook::getPipelinedCap;
  kj::Own<PipelineHook> addRef() override { return kj::heap<PromiseHook>(promiseOf_); }
  kj::Own<capnp::ClientHook> getPipelinedCap(kj::ArrayPtr<const capnp::PipelineOp> steps) override {
    FieldPath path;
    for (const capnp::PipelineOp& step : steps) {
      if (step.type == capnp::PipelineOp::GET_POINTER_FIELD) path.push_back(step.pointerIndex);
    }
    return kj::heap<Hook>(promiseOf_(std::move(path)));
  }

 private:
  const std::function<AnyRef(FieldPath)> promiseOf_;
};

}  // namespace

void prepareHooks() { const Hook first{AnyRef()}; }

kj::Maybe<kj::Own<capnp::ClientHook>> hookOf(const AnyRef& reference) {
  if (!reference) return nullptr;
  return kj::Own<capnp::ClientHook>(kj::heap<Hook>(reference));
}

AnyRef referenceOf(kj::Own<capnp::ClientHook> hook) {
  if (hook.get() == nullptr || hook->isNull()) return {};
  if (hook->getBrand() != &kBrand) raiseMisuse("the capability is not a reference to an Errand actor");
  return static_cast<Hook&>(*hook).reference;
}

AnyRef referenceAt(capnp::AnyPointer::Reader root, const FieldPath& path) {
  std::vector<capnp::PipelineOp> steps;
  steps.reserve(path.size());
  for (const uint16_t index : path) steps.push_back({capnp::PipelineOp::GET_POINTER_FIELD, {index}});
  try {
    return referenceOf(root.getPipelinedCap({steps.data(), steps.size()}));
  } catch (...) {
    return {};
  }
}

capnp::AnyPointer::Pipeline makePipeline(std::function<AnyRef(FieldPath)> promiseOf) {
  return capnp::AnyPointer::Pipeline(kj::heap<PromiseHook>(std::move(promiseOf)));
}

kj::Own<capnp::ClientHook> RefAccess::toHook(const AnyRef& ref) {
  if (!ref) return capnp::ClientHook::from(nullptr);
  return kj::heap<Hook>(ref);
}

AnyRef RefAccess::fromClient(capnp::Capability::Client client) {
  return referenceOf(capnp::ClientHook::from(kj::mv(client)));
}

}  // namespace errand::detail
