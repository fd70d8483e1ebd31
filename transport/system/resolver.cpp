#include <errand/transport/system/resolver.h>

#include <errand/transport/base/text.h>
#include <errand/transport/system/dns_channel.h>

#include <arpa/nameser.h>

namespace errand::detail {
namespace {

// How long one family's answer may follow the other's addresses, and the news that there is no such name.
constexpr Duration kLateAddresses = std::chrono::seconds(2);
constexpr Duration kLateDenial = std::chrono::milliseconds(250);
constexpr int kUnanswered = -1;

/// Walks the search list as the C library does. Left to c-ares, a server's failure would end the walk, and
/// two families that are asked for separately could be answered from different domains.
class DnsSearch : public Dial, protected Job {
 public:
  std::string describe() const final { return concat("DNS has not answered for ", printable(name_)); }

 protected:
  DnsSearch(Loop& loop, Poller& poller, std::string name)
      : loop_(loop), name_(std::move(name)), channel_(loop, poller) {}

  /// Answers wait for `run`, since a channel cannot be cancelled or destroyed from its own callback.
  void onAnswer(int status, int& into) {
    into = status;
    loop_.post(*this);
  }
  static bool isAnswer(int status) { return status != ARES_EDESTRUCTION && status != ARES_ECANCELLED; }

  /// Asks for the first name or the next. False if there is none left.
  bool askNext(int lastStatus) {
    const StandardDescriptorGuard guard;
    if (channel_.get() == nullptr) {
      settings_ = DnsSettings::ofSystem();
      names_ = settings_.namesFor(name_);
      if (failure_ = channel_.open(settings_); failure_ != ARES_SUCCESS) return false;
    } else {
      ares_cancel(channel_.get());
      if (failure_ == ARES_SUCCESS || failure_ == ARES_ENOTFOUND) failure_ = lastStatus;
      // The name may well be in the domain that did not answer, so a later domain must not stand in.
      if (lastStatus == ARES_ETIMEOUT && next_ < names_.size() && names_[next_ - 1] != name_ + ".")
        next_ = names_.size() - (names_.back() == name_ + "." ? 1 : 0);
    }
    if (next_ == names_.size()) return false;
    ask(names_[next_++]);
    channel_.watchTimeouts();
    return true;
  }
  virtual void ask(const std::string& absoluteName) = 0;

  Error failure() const {
    return {ErrorCode::Disconnected,
            concat("cannot resolve ", printable(name_), " in DNS: ", ares_strerror(failure_))};
  }

  Loop& loop_;
  const std::string name_;
  DnsSettings settings_;
  DnsChannel channel_;

 private:
  std::vector<std::string> names_;
  size_t next_ = 0;
  int failure_ = ARES_SUCCESS;
};

class AddressSearch final : public DnsSearch, Timer {
 public:
  AddressSearch(Loop& loop, Poller& poller, const Address& address, SomeAddressesCallback callback)
      : DnsSearch(loop, poller, address.host), port_(concat(address.port)), callback_(std::move(callback)) {
    const StandardDescriptorGuard guard;
    DnsChannel hosts(loop, poller);
    if (auto literal = SocketAddress::fromLiteral(address)) {
      ipv4_.found = {*literal};
    } else if (hosts.openHostsFile() == ARES_SUCCESS) {
      // Both at once, since c-ares 1.18 leaks when asked for a family that localhost lacks.
      query(hosts, name_, AF_UNSPEC, ipv4_);
    }
    loop.post(*this);
  }

 private:
  struct Family {
    AddressSearch& search;
    int status = ARES_ENOTFOUND;
    std::vector<SocketAddress> found{};
  };

  void ask(const std::string& absoluteName) override {
    stop();
    waited_ = false;
    query(channel_, absoluteName, AF_INET, ipv4_);
    if (settings_.asksForIpv6) query(channel_, absoluteName, AF_INET6, ipv6_);
  }

  void query(DnsChannel& channel, const std::string& name, int family, Family& into) {
    into.status = kUnanswered;
    ares_addrinfo_hints hints{};
    hints.ai_family = family;
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = ARES_AI_NUMERICSERV;
    const auto answered = [](void* argument, int status, int, ares_addrinfo* found) {
      if (isAnswer(status)) {
        Family& self = *static_cast<Family*>(argument);
        const auto* first = found != nullptr ? found->nodes : nullptr;
        for (const auto* node = first; node != nullptr; node = node->ai_next) {
          Family& its = node->ai_family == AF_INET6 ? self.search.ipv6_ : self.search.ipv4_;
          its.found.emplace_back(node->ai_addr, node->ai_addrlen);
        }
        self.search.onAnswer(status == ARES_SUCCESS && first == nullptr ? ARES_ENODATA : status, self.status);
      }
      if (found != nullptr) ares_freeaddrinfo(found);
    };
    ares_getaddrinfo(channel.get(), name.c_str(), port_.c_str(), &hints, answered, &into);
  }

  // As a job, because an answer has come; and as a timer, because the other has not.
  void run() override {
    if (!callback_) return;
    waited_ |= waiting_ && !running();
    std::vector<SocketAddress> found =
        interleave(std::exchange(ipv6_.found, {}), std::exchange(ipv4_.found, {}));
    const bool last = waited_ || (ipv4_.status != kUnanswered && ipv6_.status != kUnanswered);
    if (!found.empty() && !std::exchange(succeeded_, true)) awaitOther(kLateAddresses);
    if (succeeded_) {
      if (last || !found.empty()) tell(std::move(found), last);
    } else if (last) {
      waiting_ = false;
      if (!askNext(ipv4_.status)) tell(failure(), true);
    } else if (ipv4_.status != kUnanswered && !waiting_) {
      // Some servers deny a name when asked for IPv6, so only their word on IPv4 cuts the wait short.
      awaitOther(ipv4_.status == ARES_ENOTFOUND ? kLateDenial : 2 * settings_.timeout);
    }
  }

  void awaitOther(Duration limit) {
    waiting_ = true;
    loop_.startTimer(*this, limit);
  }

  void tell(Result<std::vector<SocketAddress>> found, bool last) {
    const SomeAddressesCallback callback = last ? std::exchange(callback_, nullptr) : callback_;
    if (last) stop();
    callback(std::move(found), last);
  }

  const std::string port_;
  SomeAddressesCallback callback_;
  Family ipv4_{*this};
  Family ipv6_{*this};
  bool succeeded_ = false;
  bool waiting_ = false;  // For the other family, with the timer.
  bool waited_ = false;
};

class ServiceSearch final : public DnsSearch {
 public:
  ServiceSearch(Loop& loop, Poller& poller, const std::string& name, Environment::ServicesCallback callback)
      : DnsSearch(loop, poller, name), callback_(std::move(callback)) {
    loop.post(*this);
  }

 private:
  void ask(const std::string& absoluteName) override {
    const auto answered = [](void* argument, int status, int, unsigned char* answer, int sizeBytes) {
      if (!isAnswer(status)) return;
      ServiceSearch& self = *static_cast<ServiceSearch*>(argument);
      ares_srv_reply* records = nullptr;
      if (status == ARES_SUCCESS) status = ares_parse_srv_reply(answer, sizeBytes, &records);
      for (const ares_srv_reply* record = records; record != nullptr; record = record->next) {
        // A target of "." says that there is no such service, and fails to parse here.
        const std::string_view host = record->host;
        const auto address = Address::parsePeer(concat(host == "." ? "" : host, ":", record->port));
        if (address) self.found_.push_back({*address, record->priority, record->weight});
      }
      if (records != nullptr) ares_free_data(records);
      self.onAnswer(status == ARES_SUCCESS && self.found_.empty() ? ARES_ENODATA : status, self.status_);
    };
    ares_query(channel_.get(), absoluteName.c_str(), ns_c_in, ns_t_srv, answered, this);
  }

  void run() override {
    if (found_.empty() && askNext(status_)) return;
    const auto callback = std::exchange(callback_, nullptr);
    found_.empty() ? callback(failure()) : callback(std::move(found_));
  }

  Environment::ServicesCallback callback_;
  std::vector<ServiceRecord> found_;
  int status_ = kUnanswered;
};

}  // namespace

std::unique_ptr<Dial> resolve(Loop& loop, Poller& poller, const Address& address,
                              SomeAddressesCallback callback) {
  return std::make_unique<AddressSearch>(loop, poller, address, std::move(callback));
}

std::unique_ptr<Dial> resolveService(Loop& loop, Poller& poller, const std::string& name,
                                     Environment::ServicesCallback callback) {
  return std::make_unique<ServiceSearch>(loop, poller, name, std::move(callback));
}

std::vector<SocketAddress> interleave(const std::vector<SocketAddress>& first,
                                      const std::vector<SocketAddress>& second) {
  std::vector<SocketAddress> all;
  for (size_t i = 0; i < std::max(first.size(), second.size()); ++i) {
    if (i < first.size()) all.push_back(first[i]);
    if (i < second.size()) all.push_back(second[i]);
  }
  return all;
}

}  // namespace errand::detail
