// Whatever parses must print as something that parses to the same.
#include <errand/protocols/remote_memory.h>
#include <errand/rpc/references/target.h>
#include <errand/rpc/tracing.h>
#include <errand/transport/base/text.h>

#include "fuzz.h"

namespace errand::test {

void fuzzParsers(Input& input) {
  const size_t option = input.byte();
  const std::string_view text = input.rest();
  if (const auto address = detail::Address::parse(text)) {
    const auto again = detail::Address::parse(address->toString());
    check(again && *again == *address, "an address changes when printed");
  }
  if (const auto target = detail::Target::parse(text)) {
    const auto again = detail::Target::parse(target->print());
    check(again && again->key() == target->key() && again->addresses == target->addresses,
          "a reference changes when printed");
  }
  if (const auto key = MemoryKey::unpack(detail::textBytes(text)))
    check(detail::asText(key->pack()) == text, "a key changes when packed");
  if (const auto trace =
          TraceContext::parse(text.substr(0, option), text.substr(std::min(option, text.size())));
      trace.valid()) {
    check(TraceContext::parse(trace.traceparent(), trace.state).state == trace.state, "a trace changes");
  }

  static const auto kOptions = Options().describe();
  const size_t index = option % kOptions.size();
  if (Options options; options.set(kOptions[index].first, text)) {
    const auto [name, value] = options.describe()[index];
    // A secret is printed as a word that means the one that is there.
    Options again = value == "(hidden)" ? options : Options();
    check(again.set(name, value) && again.describe()[index].second == value,
          "an option changes when printed");
  }
  const std::string shown = printable(text);
  check(printable(shown, SIZE_MAX) == shown, "escaped text is not printable");
}

}  // namespace errand::test
