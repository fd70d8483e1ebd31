#include <errand/rpc/runtime/call_runtime.h>

#include <errand/rpc/references/hooks.h>
#include <errand/transport/environment.h>

namespace errand::detail {

CallRuntime::CallRuntime(Loop& loop) : Scheduler(loop), lastToken_(loop.environment().random() | 1) {
  prepareHooks();
}

void CallRuntime::addInterceptor(std::shared_ptr<Interceptor> interceptor) {
  interceptors_.push_back(std::move(interceptor));
  seesEveryCall_ = true;
}

void CallRuntime::setTracer(std::shared_ptr<Tracer> tracer) {
  tracer_ = std::move(tracer);
  seesEveryCall_ = tracer_ || !interceptors_.empty();
}

void CallRuntime::dropObservers() {
  interceptors_.clear();
  setTracer(nullptr);
}

}  // namespace errand::detail
