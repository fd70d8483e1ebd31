#include <errand/transport/system/dns_channel.h>

#include <errand/transport/base/text.h>

#include <resolv.h>

#include <algorithm>
#include <fstream>

namespace errand::detail {
namespace {

// Asking again is harmless, and with the usual 5 s two dead servers would use up connectTimeout.
constexpr Duration kLongestFirstTry = std::chrono::seconds(2);

std::vector<std::string> lastSearchLine() {
  std::vector<std::string> domains;
  std::ifstream file(_PATH_RESCONF);
  for (std::string line; std::getline(file, line);) {
    std::vector<std::string> words = splitList(line);
    if (line.starts_with("search") && words.size() > 1) domains.assign(words.begin() + 1, words.end());
  }
  return domains;
}

}  // namespace

DnsSettings DnsSettings::ofSystem() {
  const StandardDescriptorGuard guard;
  DnsSettings settings;
  struct __res_state state {};
  if (res_ninit(&state) != 0) return settings;
  settings.timeout = std::chrono::seconds(std::max(state.retrans, 1));
  settings.attempts = std::max(state.retry, 1);
  settings.leastDots = state.ndots;
#ifdef RES_NOAAAA
  settings.asksForIpv6 = (state.options & RES_NOAAAA) == 0;
#endif
  if ((state.options & RES_USEVC) != 0) settings.aresFlags |= ARES_FLAG_USEVC;
  if ((state.options & RES_USE_EDNS0) != 0) settings.aresFlags |= ARES_FLAG_EDNS;
  for (size_t i = 0; i < MAXDNSRCH && state.dnsrch[i] != nullptr; ++i)
    settings.domains.push_back(lowerCase(state.dnsrch[i]));
  res_nclose(&state);
  // The C library searches a list of any length, but shows only its start.
  if (auto all = lastSearchLine();
      all.size() > settings.domains.size() && !settings.domains.empty() && all[0] == settings.domains[0])
    settings.domains = std::move(all);
  return settings;
}

std::vector<std::string> DnsSettings::namesFor(const std::string& name) const {
  if (name.ends_with('.')) return {name};
  std::vector<std::string> names;
  for (const std::string& domain : domains) {
    if (!domain.empty() && domain != ".")
      names.push_back(concat(name, ".", domain, domain.ends_with('.') ? "" : "."));
  }
  const bool first = static_cast<size_t>(std::ranges::count(name, '.')) >= leastDots;
  names.insert(first ? names.begin() : names.end(), name + ".");
  return names;
}

DnsChannel::~DnsChannel() {
  sockets_.clear();
  if (channel_ != nullptr) ares_destroy(channel_);
}

int DnsChannel::open(const DnsSettings& settings) {
  const Duration first = std::min(settings.timeout, kLongestFirstTry);
  ares_options options{};
  options.flags = settings.aresFlags;
  options.timeout = static_cast<int>(first / std::chrono::milliseconds(1));
  // Each round waits twice as long. The last must be as patient as the system is.
  options.tries = 1;
  for (Duration wait = first; wait < settings.timeout; wait *= 2) ++options.tries;
  options.tries = std::max(options.tries, settings.attempts);
  return open(options, ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES);
}

int DnsChannel::openHostsFile() {
  char onlyFiles[] = "f";
  ares_options options{};
  options.lookups = onlyFiles;
  return open(options, ARES_OPT_LOOKUPS);
}

int DnsChannel::open(ares_options options, int mask) {
  options.sock_state_cb = [](void* self, ares_socket_t socket, int readable, int writable) {
    static_cast<DnsChannel*>(self)->onSocketState(socket, readable != 0, writable != 0);
  };
  options.sock_state_cb_data = this;
  if (const int status = ares_init_options(&channel_, &options, mask | ARES_OPT_SOCK_STATE_CB);
      status != ARES_SUCCESS) {
    channel_ = nullptr;
    return status;
  }
  // Another thread's guard may have ended since this one's began. c-ares then tries again.
  ares_set_socket_configure_callback(
      channel_, [](ares_socket_t socket, int, void*) { return isStandardDescriptor(socket) ? -1 : 0; },
      nullptr);
  return ARES_SUCCESS;
}

void DnsChannel::Socket::onEvents(uint32_t events) {
  owner.process((events & ~EPOLLOUT) != 0 ? socket : ARES_SOCKET_BAD,
                (events & EPOLLOUT) != 0 ? socket : ARES_SOCKET_BAD);
}

void DnsChannel::onSocketState(ares_socket_t socket, bool readable, bool writable) {
  if (!readable && !writable) {
    sockets_.erase(socket);
    return;
  }
  const uint32_t events = (readable ? uint32_t{EPOLLIN} : 0) | (writable ? uint32_t{EPOLLOUT} : 0);
  const Status status =
      sockets_.try_emplace(socket, *this, socket).first->second.watch(poller_, socket, events);
  // Its queries then time out.
  if (!status) loop_.log(LogLevel::Warning, status.error().withContext("cannot hear DNS").message());
}

void DnsChannel::process(ares_socket_t readable, ares_socket_t writable) {
  const StandardDescriptorGuard guard;
  ares_process_fd(channel_, readable, writable);
  watchTimeouts();
}

void DnsChannel::watchTimeouts() {
  timeval wait{};
  if (ares_timeout(channel_, nullptr, &wait) == nullptr) return;
  loop_.startTimer(*this, std::chrono::seconds(wait.tv_sec) + std::chrono::microseconds(wait.tv_usec));
}

}  // namespace errand::detail
