#include <errand/transport/base/error.h>

#include <errand/transport/base/text.h>

#include <cerrno>
#include <iterator>
#include <system_error>

namespace errand {
namespace {

constexpr std::string_view kCodeNames[] = {
    "Failed",        "Cancelled",       "DeadlineExceeded", "Disconnected", "Overloaded", "TooLarge",
    "Unimplemented", "NotFound",        "InvalidArgument",  "Deadlock",     "Declined",   "Protocol",
    "Stale",         "PermissionDenied"};

ErrorCode codeOf(int errnoValue) {
  switch (errnoValue) {
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
    case EAGAIN:
      return ErrorCode::Overloaded;
    case EPERM:
    case EACCES:
      return ErrorCode::PermissionDenied;
    case ECONNREFUSED:
    case ECONNRESET:
    case EPIPE:
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case ENOTCONN:
      return ErrorCode::Disconnected;
    default:
      return ErrorCode::Failed;
  }
}

}  // namespace

std::string_view toString(ErrorCode code) {
  return kCodeNames[static_cast<size_t>(detail::errorCodeFromWire(static_cast<uint8_t>(code))) - 1];
}

std::string_view toString(Delivery delivery) {
  if (delivery == Delivery::NotDelivered) return "NotDelivered";
  return delivery == Delivery::Delivered ? "Delivered" : "Unknown";
}

Error::Error(ErrorCode code, std::string message, Delivery delivery)
    : facts_(new Facts{code, delivery, std::move(message)}) {}

void Error::release(const Facts* facts) {
  if (facts->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) delete facts;
}

template <class Change>
Error Error::changed(Change change) const {
  auto* copy = new Facts{code(),    delivery(),         message(), sizeBytes(), applicationCode(),
                         details(), facts_->callOutcome};
  change(*copy);
  return Error(copy);
}

Error Error::withApplicationCode(uint32_t number, std::string bytes) const {
  if (bytes.size() > kMaxDetailsBytes)
    detail::raise(detail::tooLarge(bytes.size(), "the limit on an error's details", kMaxDetailsBytes));
  return changed([&](Facts& facts) {
    facts.applicationCode = number;
    facts.details = std::move(bytes);
    facts.callOutcome = false;
  });
}

Error Error::withMessage(std::string text) const {
  return changed([&](Facts& facts) { facts.message = std::move(text); });
}

Error Error::withDelivery(Delivery known) const {
  return known == delivery() ? *this : changed([&](Facts& facts) { facts.delivery = known; });
}

Error Error::withContext(std::string_view context) const {
  return withMessage(detail::concat(context, ": ", message()));
}

namespace detail {

Error withSize(const Error& error, uint64_t sizeBytes) {
  return error.changed([&](Error::Facts& facts) { facts.sizeBytes = sizeBytes; });
}

Error asCallOutcome(const Error& error) {
  return error.changed([](Error::Facts& facts) { facts.callOutcome = true; });
}

Error asHandlerFailure(const Error& error) {
  if (!error.facts_->callOutcome) return error;
  // "No actor has that name" must not read as "there is no such key".
  const bool noActor = error.code() == ErrorCode::NotFound && error.delivery() == Delivery::NotDelivered;
  return {noActor ? ErrorCode::Failed : error.code(), error.message()};
}

void raise(const Error& error) { throw Exception(error); }

void raiseMisuse(const char* message) { throw Exception(ErrorCode::InvalidArgument, message); }

Error systemError(std::string_view action, int errnoValue) {
  return {codeOf(errnoValue), concat(action, ": ", std::generic_category().message(errnoValue))};
}

Error currentExceptionAsError() {
  try {
    throw;
  } catch (const Exception& exception) {
    return exception.error();
  } catch (const std::bad_alloc&) {
    return {ErrorCode::Overloaded, "out of memory"};
  } catch (const std::exception& exception) {
    return {ErrorCode::Failed, exception.what()};
  } catch (...) {
    return {ErrorCode::Failed, "an exception of unknown type"};
  }
}

ErrorCode errorCodeFromWire(uint64_t code) {
  return code >= 1 && code <= std::size(kCodeNames) ? static_cast<ErrorCode>(code) : ErrorCode::Failed;
}

}  // namespace detail
}  // namespace errand
