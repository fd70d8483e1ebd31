// A key-value store inside an ordinary libevent server, which has a timer and handles signals itself.
// Usage: kv_server [ADDRESS]
#include <errand/rpc/libevent.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <unordered_map>

#include "kv.errand.h"

namespace {

/// It handles one call at a time, even across `co_await`, and on the loop's own thread, so it needs no locks.
class MemoryStore final : public kv::StoreActor {
 public:
  size_t keyCount() const { return values_.size(); }

 private:
  errand::Task<> put(PutCall call) override {
    const auto value = call.params().getValue();
    errand::Buffer copy = node().allocate(value.size()).value();
    std::ranges::copy(errand::asBytes(value), copy.data());
    values_[call.params().getKey()] = std::move(copy);
    co_return;
  }

  errand::Task<> get(GetCall call) override {
    const errand::SharedBuffer& value = find(call.params().getKey());
    call.results().setValue(errand::asData(value.bytes()));
    co_return;
  }

  errand::Task<> putLarge(PutLargeCall call) override {
    // The bytes stay with the caller until they are asked for. If that fails, the old value stands.
    errand::IncomingBulk incoming = call.bulk(call.params().getValue());
    errand::Result<errand::Buffer> value = co_await incoming.read();
    if (!value) co_return call.fail(value.error());
    values_[call.params().getKey()] = *std::move(value);
  }

  errand::Task<> getLarge(GetLargeCall call) override {
    // The reply shares the buffer, so the key can be replaced while the caller is still reading.
    call.results().setValue(call.attach(find(call.params().getKey())));
    co_return;
  }

  errand::Task<> remove(RemoveCall call) override {
    call.results().setExisted(values_.erase(call.params().getKey()) > 0);
    co_return;
  }

  /// An exception from a handler becomes the call's error.
  const errand::SharedBuffer& find(const std::string& key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) throw errand::Exception(errand::ErrorCode::NotFound, "no such key: " + key);
    return found->second;
  }

  std::unordered_map<std::string, errand::SharedBuffer> values_;
};

class Server {
 public:
  Server(event_base* base, const char* address) : base_(base), driver_(node_, base) {
    const timeval second{1, 0};
    watch<&Server::onTick>(-1, 0, &second);
    watch<&Server::onSignal>(SIGTERM, EV_SIGNAL, nullptr);
    watch<&Server::onSignal>(SIGINT, EV_SIGNAL, nullptr);

    node_.publish("store", store_);
    const std::string listening = node_.listen(address);
    std::cout << "listening on " << listening << std::endl;
  }

  const errand::Status& outcome() const { return outcome_; }

 private:
  template <void (Server::*kHandler)()>
  void watch(int signal, short what, const timeval* period) {
    const auto call = [](evutil_socket_t, short, void* self) { (static_cast<Server*>(self)->*kHandler)(); };
    events_.emplace_back(event_new(base_, signal, what | EV_PERSIST, call, this), event_free);
    if (!events_.back() || event_add(events_.back().get(), period) != 0)
      throw std::runtime_error("libevent cannot add an event");
  }

  void onTick() {
    const size_t keys = store_->keyCount();
    if (std::exchange(reportedKeys_, keys) != keys) std::cerr << "keys held: " << keys << '\n';
  }

  /// New calls are refused, and the loop runs on until those under way have finished.
  void onSignal() {
    std::cerr << "draining\n";
    node_.drain().then([this](errand::Status drained) {
      outcome_ = std::move(drained);
      event_base_loopbreak(base_);
    });
  }

  event_base* base_;
  errand::Status outcome_;
  size_t reportedKeys_ = 0;
  errand::Node node_;
  errand::Local<MemoryStore> store_ = node_.spawn<MemoryStore>();
  errand::LibeventDriver driver_;
  std::vector<std::unique_ptr<event, decltype(&event_free)>> events_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::cerr << "Usage: kv_server [ADDRESS]\nThe default is 127.0.0.1:7000. Port 0 takes a free one.\n";
    return 2;
  }
  std::signal(SIGPIPE, SIG_IGN);  // For the log. Errand's own sockets never raise it.
  const std::unique_ptr<event_base, decltype(&event_base_free)> base(event_base_new(), event_base_free);
  if (!base) throw std::runtime_error("libevent cannot make a loop");

  Server server(base.get(), argc > 1 ? argv[1] : "127.0.0.1:7000");
  if (event_base_dispatch(base.get()) != 0) throw std::runtime_error("libevent's loop failed");
  server.outcome().value();
} catch (const std::exception& error) {
  std::cerr << "kv_server: " << error.what() << '\n';
  return 1;
}
