#include <errand/rpc/references/target.h>

#include <errand/transport/base/text.h>

#include <algorithm>
#include <charconv>

namespace errand::detail {
namespace {

constexpr std::string_view kScheme = "errand:v";
constexpr std::string_view kNamed = "errand:v1:name:";
constexpr std::string_view kIdentity = "errand:v1:id:";

bool isAlphanumericOr(char c, std::string_view others) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         others.find(c) != others.npos;
}

Error bad(std::string_view text, std::string_view expected) {
  return {ErrorCode::InvalidArgument,
          concat("bad reference ", quoteWithoutTokens(text), ": expected ", expected)};
}

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    escaped +=
        isAlphanumericOr(c, "_-.:[]") ? std::string(1, c) : "%" + formatHex(static_cast<uint8_t>(c), 2);
  }
  return escaped;
}

template <class Number>
bool parseHex(std::string_view text, Number& number) {
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number, 16);
  return problem == std::errc() && end == text.data() + text.size();
}

std::optional<std::string> unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<uint8_t>(text[i]);
    if (byte == '%') {
      if (i + 2 >= text.size() || !parseHex(text.substr(i + 1, 2), byte)) return std::nullopt;
      i += 2;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

/// Takes what comes before the next separator, and the separator.
std::string_view takeUpTo(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

bool parseIdentity(std::string_view text, Target& target) {
  const std::string_view incarnation = takeUpTo(text, '.');
  const std::string_view actor = takeUpTo(text, '.');
  // Whole numbers only, so that a reference that was cut short is caught here.
  return incarnation.size() == 16 && text.size() == 16 && parseHex(incarnation, target.incarnation) &&
         target.incarnation != 0 && parseHex(actor, target.actor) && parseHex(text, target.token);
}

Result<Target> parsePrinted(std::string_view text) {
  if (!text.starts_with("errand:v1:")) return bad(text, "version v1; a newer release may have printed it");
  const bool named = text.starts_with(kNamed);
  if ((!named && !text.starts_with(kIdentity)) || text.find('@') == text.npos) {
    return bad(text, "errand:v1:name:NAME@ADDRESS or errand:v1:id:NODE.ACTOR.TOKEN@ADDRESSES");
  }
  std::string_view rest = text.substr(named ? kNamed.size() : kIdentity.size());
  const std::string_view actor = takeUpTo(rest, '@');
  Target target;
  if (named) {
    target.name = unescape(actor).value_or(std::string(actor));
    if (Status status = Target::checkName(target.name); !status) return status.error();
  } else if (!parseIdentity(actor, target)) {
    return bad(text, "NODE.ACTOR.TOKEN in hexadecimal, the first and last of 16 digits");
  }
  while (!rest.empty()) {
    const auto plain = unescape(takeUpTo(rest, ','));
    if (!plain || target.addresses.size() == Target::kMaxAddresses)
      return bad(text, "at most 16 addresses, with %XX escapes");
    auto address = Address::parsePeer(*plain);
    if (!address) return address.error();
    target.addresses.push_back(*std::move(address));
  }
  if (named && target.addresses.size() != 1) return bad(text, "one address after the name");
  return target;
}

}  // namespace

Status Target::checkName(std::string_view name) {
  const auto allowed = [](char c) { return isAlphanumericOr(c, "_-.:@"); };
  if (!name.empty() && name.size() <= kMaxNameBytes && std::all_of(name.begin(), name.end(), allowed))
    return {};
  return Error(ErrorCode::InvalidArgument,
               concat("bad actor name ", quoteWithoutTokens(name), ": expected 1 to ", kMaxNameBytes,
                      " letters, digits and _-.:@"));
}

Result<Target> Target::parse(std::string_view text) {
  text = trim(text);
  if (text.starts_with(kScheme)) return parsePrinted(text);
  const size_t slash = text.rfind('/');
  // As a name, an identity would be sent to that address and quoted in its errors.
  if (slash == text.npos || slash + 1 == text.size() || text.find(kIdentity) != text.npos)
    return bad(text, "ADDRESS/NAME, as in node1:7000/store");
  auto address = Address::parsePeer(text.substr(0, slash));
  if (!address) return address.error();
  if (Status status = checkName(text.substr(slash + 1)); !status) return status.error();
  return Target{.addresses = {*std::move(address)}, .name = std::string(text.substr(slash + 1))};
}

std::string Target::print() const {
  const std::string number = formatHex(actor);
  std::string text = name.empty() ? concat(kIdentity, formatHex(incarnation), ".",
                                           number.substr(std::min<size_t>(number.find_first_not_of('0'), 15)),
                                           ".", formatHex(token), "@")
                                  : concat(kNamed, escape(name), "@");
  for (size_t i = 0; i < std::min(addresses.size(), kMaxAddresses); ++i) {
    text += concat(i > 0 ? "," : "", escape(addresses[i].toString()));
  }
  return text;
}

std::string Target::key() const {
  if (via != 0) return concat(actor, ".", token, " via ", via);
  if (isMembersName()) return concat(name, " of ", incarnation);
  return concat(print(), firstUntrusted < addresses.size() ? " untrusted" : "",
                isForeign() ? " foreign" : "");
}

}  // namespace errand::detail
