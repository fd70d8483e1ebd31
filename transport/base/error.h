#pragma once

#include <errand/transport/base/branch_hints.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace errand {

/// Kinds of failure, chosen by what the caller should do next. The numbers go on the wire.
enum class ErrorCode : uint8_t {
  Failed = 1,             ///< The handler or the operation failed; the message says how.
  Cancelled = 2,          ///< Somebody cancelled it.
  DeadlineExceeded = 3,   ///< It ran out of time.
  Disconnected = 4,       ///< The peer is unreachable, gone, frozen or shutting down.
  Overloaded = 5,         ///< A queue is full or a resource is short; try again later.
  TooLarge = 6,           ///< It exceeds a size limit, and would again.
  Unimplemented = 7,      ///< The peer lacks the method or the feature.
  NotFound = 8,           ///< Nothing has that name.
  InvalidArgument = 9,    ///< A bad option, address or use of the API.
  Deadlock = 10,          ///< It would wait for itself.
  Declined = 11,          ///< The receiver did not want the data.
  Protocol = 12,          ///< The peer broke the protocol or speaks no common version.
  Stale = 13,             ///< The reference or key names something that no longer exists.
  PermissionDenied = 14,  ///< The peer or the system does not allow it.
};

/// What is known about a failed call or message.
enum class Delivery : uint8_t {
  NotDelivered,  ///< Never sent, or explicitly refused: it is safe to send again.
  Unknown,       ///< Sent, with no word back. It may have run.
  Delivered,     ///< Admitted by the receiver, though perhaps not run.
};

std::string_view toString(ErrorCode code);
std::string_view toString(Delivery delivery);

template <class T>
class Result;
class Error;

namespace detail {
Error withSize(const Error& error, uint64_t sizeBytes);
/// Marks how a call ended, as against what the code that made the call has to say.
Error asCallOutcome(const Error& error);
/// What a handler answers when `error` escapes from it. The outcome of a call that it made loses whatever
/// would read as the handler's own answer.
Error asHandlerFailure(const Error& error);
}  // namespace detail

/// An immutable description of a failure. Cheap to copy.
class Error {
 public:
  [[gnu::cold]] Error(ErrorCode code, std::string message, Delivery delivery = Delivery::NotDelivered);
  Error(const Error& other) : facts_(other.facts_) {
    if (facts_ != nullptr) [[unlikely]]
      facts_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  Error(Error&& other) noexcept : facts_(std::exchange(other.facts_, nullptr)) {}
  Error& operator=(Error other) noexcept {
    std::swap(facts_, other.facts_);
    return *this;
  }
  [[gnu::always_inline]] ~Error() {
    if (detail::isUnlikely(facts_ != nullptr)) release(facts_);
  }

  ErrorCode code() const { return facts_->code; }
  Delivery delivery() const { return facts_->delivery; }
  const std::string& message() const { return facts_->message; }
  /// For a receive that was truncated, the true length of the message. Otherwise 0.
  uint64_t sizeBytes() const { return facts_->sizeBytes; }

  /// The application's own code, or 0, and its details. They reach the caller unchanged.
  uint32_t applicationCode() const { return facts_->applicationCode; }
  const std::string& details() const { return facts_->details; }
  static constexpr size_t kMaxDetailsBytes = 960;
  /// `details` is any bytes, such as a serialised message. Throws if there are more than kMaxDetailsBytes.
  Error withApplicationCode(uint32_t code, std::string details = {}) const;

  Error withMessage(std::string message) const;
  Error withDelivery(Delivery delivery) const;
  /// The same error, reading "`context`: message".
  [[gnu::cold]] Error withContext(std::string_view context) const;

 private:
  template <class T>
  friend class Result;
  friend Error detail::withSize(const Error& error, uint64_t sizeBytes);
  friend Error detail::asCallOutcome(const Error& error);
  friend Error detail::asHandlerFailure(const Error& error);
  struct Facts {
    ErrorCode code;
    Delivery delivery;
    std::string message;
    uint64_t sizeBytes = 0;
    uint32_t applicationCode = 0;
    std::string details{};
    bool callOutcome = false;
    mutable std::atomic<uint32_t> owners{1};
  };
  Error() = default;
  explicit Error(const Facts* facts) : facts_(facts) {}
  [[gnu::cold]] static void release(const Facts* facts);
  template <class Change>
  Error changed(Change change) const;

  // One word, and no more than a test to destroy, since every operation that succeeds returns an empty one.
  const Facts* facts_ = nullptr;
};

/// Carries an Error. Thrown from a handler, it fails the call with the error's code.
class Exception : public std::exception {
 public:
  explicit Exception(Error error) : error_(std::move(error)) {}
  Exception(ErrorCode code, std::string message) : error_(code, std::move(message)) {}

  const Error& error() const { return error_; }
  const char* what() const noexcept override { return error_.message().c_str(); }

 private:
  Error error_;
};

namespace detail {
[[noreturn]] void raise(const Error& error);
[[noreturn]] void raiseMisuse(const char* message);
/// "`action`: " and the text for `errnoValue`, with the code that suits it.
Error systemError(std::string_view action, int errnoValue);
/// What the exception that is being handled amounts to.
Error currentExceptionAsError();
/// Codes from a newer peer read as Failed.
ErrorCode errorCodeFromWire(uint64_t code);
}  // namespace detail

/// Success, or an Error.
template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}
  Result(const Result&) = default;
  Result(Result&&) = default;
  Result& operator=(const Result&) = default;
  Result& operator=(Result&&) = default;
  // Left to itself, g++ makes a call of this one test, even on the hot path.
  [[gnu::always_inline]] ~Result() = default;

  bool ok() const { return error_.facts_ == nullptr; }
  explicit operator bool() const { return ok(); }
  /// Throws the error, if there is one, as an Exception.
  void value() const {
    if (!ok()) detail::raise(error_);
  }
  const Error& error() const {
    if (ok()) detail::raiseMisuse("error() was asked of a result that succeeded");
    return error_;
  }

 private:
  Error error_;
};

using Status = Result<void>;

/// A value, or an Error. Reaching for the value of a failed result throws the error as an Exception.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T&& value) : value_(std::move(value)) {}
  Result(const T& value) : value_(value) {}
  Result(Error error) : status_(std::move(error)) {}
  template <class... Args>
  explicit Result(std::in_place_t, Args&&... args) : value_(std::in_place, std::forward<Args>(args)...) {}
  Result(const Result&) = default;
  Result(Result&&) = default;  // NOLINT(performance-noexcept-move-constructor): it throws if T's does.
  Result& operator=(const Result&) = default;
  Result& operator=(Result&&) = default;  // NOLINT(performance-noexcept-move-constructor): the same.
  [[gnu::always_inline]] ~Result() = default;

  bool ok() const { return value_.has_value(); }
  explicit operator bool() const { return ok(); }
  const Error& error() const { return status_.error(); }
  const Status& status() const { return status_; }

  T& value() & { return checked(*this); }
  const T& value() const& { return checked(*this); }
  T value() && { return std::move(checked(*this)); }
  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T operator*() && { return std::move(checked(*this)); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

 private:
  template <class Self>
  static auto& checked(Self& self) {
    if (!self.value_) detail::raise(self.status_.error());
    return *self.value_;
  }

  std::optional<T> value_;
  Status status_;
};

}  // namespace errand
