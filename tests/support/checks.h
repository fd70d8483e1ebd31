// Boost.Test assertions about results.
#pragma once

#include <errand/transport/base/error.h>

#include <boost/test/unit_test.hpp>

#include <ostream>

namespace errand {

// Boost.Test looks for these by name, to print the operands of a comparison.
inline std::ostream& boost_test_print_type(std::ostream& out, ErrorCode code) {
  return out << toString(code);
}
inline std::ostream& boost_test_print_type(std::ostream& out, Delivery delivery) {
  return out << toString(delivery);
}

namespace test {

using Verdict = boost::test_tools::assertion_result;

inline Verdict verdict(bool holds, const Status& status) {
  Verdict result(holds);
  if (status) {
    result.message() << "it succeeded";
  } else {
    const Error& error = status.error();
    result.message() << toString(error.code()) << ", " << toString(error.delivery()) << ": "
                     << error.message();
  }
  return result;
}

inline const Status& statusOf(const Status& status) { return status; }
template <class T>
const Status& statusOf(const Result<T>& result) {
  return result.status();
}

/// `BOOST_TEST(succeeded(result))` prints the error if there is one.
template <class T>
Verdict succeeded(const Result<T>& result) {
  return verdict(result.ok(), statusOf(result));
}

/// `words` is a part of the message.
template <class T>
Verdict failed(const Result<T>& result, ErrorCode code, std::string_view words = "") {
  return verdict(
      !result && result.error().code() == code && result.error().message().find(words) != std::string::npos,
      statusOf(result));
}

template <class T>
Verdict failed(const Result<T>& result, ErrorCode code, Delivery delivery, std::string_view words = "") {
  return verdict(failed(result, code, words) && result.error().delivery() == delivery, statusOf(result));
}

/// What `action` throws, if that is an Exception.
template <class Action>
Status thrownBy(Action action) {
  try {
    action();
    return {};
  } catch (const Exception& exception) {
    return exception.error();
  }
}

inline Verdict contains(std::string_view text, std::string_view words) {
  Verdict result(text.find(words) != text.npos);
  result.message() << "the text is \"" << text << "\"";
  return result;
}

}  // namespace test
}  // namespace errand
