#include <errand/rpc/observe/trace_headers.h>

#include <errand/transport/base/codec.h>
#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand {

using namespace detail;

namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";
constexpr std::string_view kParentKey = "traceparent";
constexpr std::string_view kStateKey = "tracestate";
constexpr size_t kParentBytes = 55;
constexpr size_t kMaxStateMembers = 32;
constexpr size_t kMaxStateWordBytes = 256;
constexpr size_t kLongStateMemberBytes = 128;
constexpr uint8_t kKnownTraceFlags = TraceContext::kSampled | TraceContext::kRandomTraceId;

std::string_view withoutBlanks(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

// Takes a field of lower-case hexadecimal, and the dash after it, if the text goes on.
bool takeHexField(std::string_view& text, std::span<uint8_t> bytes) {
  if (text.substr(0, text.find('-')).size() != 2 * bytes.size()) return false;
  for (uint8_t& byte : bytes) {
    const size_t high = kHexDigits.find(text[0]);
    const size_t low = kHexDigits.find(text[1]);
    if (high == text.npos || low == text.npos) return false;
    byte = static_cast<uint8_t>(high << 4 | low);
    text.remove_prefix(2);
  }
  text.remove_prefix(text.empty() ? 0 : 1);
  return true;
}

// Without the empty ones.
std::vector<std::string_view> stateMembers(std::string_view state) {
  std::vector<std::string_view> members;
  while (!state.empty()) {
    const size_t length = std::min(state.find(','), state.size());
    if (const auto member = withoutBlanks(state.substr(0, length)); !member.empty())
      members.push_back(member);
    state.remove_prefix(std::min(length + 1, state.size()));
  }
  return members;
}

bool isStateMember(std::string_view member) {
  const size_t equals = member.find('=');
  if (equals == 0 || equals >= member.size() - 1) return false;
  const std::string_view key = member.substr(0, equals);
  const std::string_view value = member.substr(equals + 1);
  const auto startsKey = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); };
  const auto inKey = [&](char c) { return startsKey(c) || std::string_view("_-*/@").find(c) != key.npos; };
  const auto inValue = [](char c) { return c >= ' ' && c <= '~' && c != '='; };
  return key.size() <= kMaxStateWordBytes && value.size() <= kMaxStateWordBytes && startsKey(key[0]) &&
         std::ranges::all_of(key, inKey) && std::ranges::all_of(value, inValue);
}

// Empty if it is malformed. Whole members go to make it fit: the long ones first, and then from the end.
std::string checkedState(std::string_view state, size_t maxBytes) {
  std::vector<std::string_view> members = stateMembers(state);
  if (members.empty() || members.size() > kMaxStateMembers || !std::ranges::all_of(members, isStateMember))
    return {};
  std::string kept(withoutBlanks(state));
  while (kept.size() > maxBytes) {
    const auto isLong = [](std::string_view member) { return member.size() > kLongStateMemberBytes; };
    const auto last = std::find_if(members.rbegin(), members.rend(), isLong);
    members.erase((last != members.rend() ? last.base() : members.end()) - 1);
    kept.clear();
    for (const std::string_view member : members) kept.append(kept.empty() ? "" : ",").append(member);
  }
  return kept;
}

bool isTraceKey(std::string_view key, std::string_view wanted) {
  return key.size() == wanted.size() && lowerCase(key) == wanted;
}

}  // namespace

TraceContext TraceContext::parse(std::string_view traceparent, std::string_view tracestate) {
  traceparent = withoutBlanks(traceparent);
  std::string_view rest = traceparent;
  TraceContext trace;
  uint8_t version = 0;
  const bool sound = takeHexField(rest, {&version, 1}) && takeHexField(rest, trace.traceId) &&
                     takeHexField(rest, trace.spanId) && takeHexField(rest, {&trace.flags, 1});
  // A later version may add fields.
  if (!sound || !trace.valid() || version == 0xff || (version == 0 && traceparent.size() != kParentBytes))
    return {};
  trace.flags &= kKnownTraceFlags;
  trace.state = checkedState(tracestate, SIZE_MAX);
  return trace;
}

std::string TraceContext::traceparent() const {
  const uint8_t known = flags & kKnownTraceFlags;
  return valid() ? concat("00-", hexOf(traceId), "-", hexOf(spanId), "-", hexOf({&known, 1})) : "";
}

std::string detail::hexOf(std::span<const uint8_t> bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += {kHexDigits[byte >> 4], kHexDigits[byte & 15]};
  return text;
}

TraceContext detail::readTrace(const Metadata& metadata) {
  std::string_view parent;
  std::string state;
  int parents = 0;
  for (const auto& [key, value] : metadata) {
    if (isTraceKey(key, kStateKey)) state.append(state.empty() ? "" : ",").append(value);
    if (!isTraceKey(key, kParentKey)) continue;
    parent = value;
    ++parents;
  }
  return parents == 1 ? TraceContext::parse(parent, state) : TraceContext();
}

void detail::writeTrace(const TraceContext& trace, Metadata& metadata) {
  if (!trace.valid()) return;
  Metadata written;
  size_t sizeBytes = sizeof(FieldHeader) + kParentKey.size() + kParentBytes;
  for (const auto& [key, value] : metadata) {
    if (isTraceKey(key, kParentKey) || isTraceKey(key, kStateKey)) continue;
    written.set(key, value);
    sizeBytes += sizeof(FieldHeader) + key.size() + value.size();
  }
  if (sizeBytes <= Metadata::kMaxBytes) written.set(kParentKey, trace.traceparent());
  sizeBytes = std::min(sizeBytes + sizeof(FieldHeader) + kStateKey.size(), Metadata::kMaxBytes);
  if (const std::string state = checkedState(trace.state, Metadata::kMaxBytes - sizeBytes); !state.empty())
    written.set(kStateKey, state);
  metadata = std::move(written);
}

}  // namespace errand
