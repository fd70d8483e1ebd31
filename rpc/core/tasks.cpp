#include <errand/rpc/task.h>

#include <kj/exception.h>

namespace errand::detail {

Error describeException() {
  try {
    throw;
  } catch (const kj::Exception& exception) {
    return {ErrorCode::Failed, exception.getDescription().cStr()};
  } catch (...) {
    return currentExceptionAsError();
  }
}

}  // namespace errand::detail
