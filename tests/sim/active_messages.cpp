// Active messages, to handlers by number and by name, and to be pulled.
#include "messages.h"

#include <errand/transport/base/codec.h>

namespace workload {
namespace {

using namespace errand;

constexpr uint32_t kHandler = 7;
constexpr ReceiverName kReceiver{"workload", 7};
enum Route : uint64_t { kNumbered, kNamed, kPushed, kNobody };

struct Receiving {
  /// By endpoint, and by whether they were pulled.
  std::map<std::pair<uint64_t, bool>, uint64_t> lastId;
};

class ActiveMessages final : public Messages {
 public:
  using Messages::Messages;

  std::vector<std::string> goals() const override {
    return {"active message: ok",
            "pull: ok",
            "kept messages used up the credit",
            "message refused",
            "message truncated",
            "decision put off",
            "send finished at once",
            "message operation cancelled",
            "message operation dropped",
            "a datatype's callback failed",
            "error: Unimplemented"};
  }

  void onBoot(Machine& machine) override {
    const auto handler = [this, &machine](Message& message) { arrive(machine, message, false); };
    machine.worker->onMessage(kHandler, handler);
    machine.worker->onMessage(kReceiver, handler);
    machine.worker->onAccept(
        [&machine](const Endpoint& endpoint) { machine.state<KnownEndpoints>()[endpoint.id()] = endpoint; });
  }

  void act(Machine& machine) override {
    const Endpoint endpoint = endpointTo(machine, run_.below(run_.hosts()));
    // So much that no full frame of a stream fits in the rest.
    if (machine.worker->gauges().heldCreditBytes > (192 << 10))
      run_.cover("kept messages used up the credit");
    if (run_.oneIn(6)) return pull(machine, endpoint);
    // A flood that nobody may be pulling, which chance alone would hardly ever make.
    for (uint64_t count = run_.oneIn(100) ? 16 : 0; count > 0; --count)
      start(machine, endpoint, std::min<size_t>(run_.settings().maxSizeBytes / 2, 24 << 10), kPushed, false);
    for (uint64_t count = run_.oneIn(12) ? 2 + run_.below(8) : 1; count > 0; --count)
      start(machine, endpoint, false);
  }

  void quiesce(Machine& machine) override {
    for (const auto& [id, endpoint] : machine.state<KnownEndpoints>()) {
      for (auto pulling = endpoint.pull(); pulling.ready(); pulling = endpoint.pull()) {
        auto message = pulling.result();
        if (!message) break;
        arrive(machine, *message, true);
      }
    }
  }

  void probe(Machine& machine, size_t toHost) override { start(machine, endpointTo(machine, toHost), true); }

 private:
  void start(Machine& machine, const Endpoint& endpoint, bool probe) {
    if (probe) return start(machine, endpoint, 900, kNumbered, true);
    const size_t sizeBytes = run_.someSize();
    start(machine, endpoint, sizeBytes, run_.oneIn(20) ? kNobody : run_.below(kNobody), false);
  }

  void start(Machine& machine, const Endpoint& endpoint, size_t sizeBytes, uint64_t route, bool probe) {
    Letter& letter = open("active message", machine, hostOf(machine, endpoint), sizeBytes, probe);
    letter.spurned = route == kNobody;
    detail::ByteVector header;
    detail::append(header, detail::bytesOf(letter.entry.id));
    const size_t mostBytes = run_.oneIn(8) ? endpoint.maxHeaderBytes() - header.size() : 20;
    detail::append(header, pattern(letter.entry.id, 1, run_.oneIn(4) ? mostBytes : run_.below(mostBytes)));
    send(machine, letter, [&](const Source& payload, const SendOptions& options) {
      if (route == kNamed) return endpoint.send(kReceiver, header, payload, options);
      if (route == kPushed) return endpoint.push(header, payload, options);
      return endpoint.send(route == kNumbered ? kHandler : kHandler + 1, header, payload, options);
    });
  }

  void pull(Machine& machine, const Endpoint& endpoint) {
    Entry& entry = run_.ledger().open("pull", machine.host, hostOf(machine, endpoint));
    entry.confirmed = false;
    const Duration timeout = run_.someTime(200ms);
    entry.dueBy = run_.simulation().now() + timeout + kTimerSlack;
    endpoint.pull().timeout(timeout).then([this, &machine, &entry](Result<Message> message) {
      run_.ledger().ended(entry, message.status());
      if (message) arrive(machine, *message, true);
    });
  }

  void arrive(Machine& machine, Message& message, bool pulled) {
    detail::ByteReader header(message.header());
    Letter& arrived = letter(header.read<uint64_t>());
    const Entry& entry = arrived.entry;
    Ledger& ledger = run_.ledger();
    ledger.require(!std::exchange(arrived.seen, true), entry, "arrived twice");
    ledger.require(entry.toHost == machine.host && entry.fromHost == hostOf(machine, message.endpoint()),
                   entry, "went astray");
    ledger.require(same(header.rest(), pattern(entry.id, 1, header.rest().size())), entry,
                   "had a damaged header");
    uint64_t& lastId = machine.state<Receiving>().lastId[{message.endpoint().id(), pulled}];
    ledger.require(std::exchange(lastId, entry.id) < entry.id, entry, "arrived out of order");
    const Endpoint from = message.endpoint();
    decide(machine, arrived, message, !pulled);
    if (!pulled && !run_.healed() && run_.oneIn(6)) start(machine, from, false);
  }

  void checkSync(Letter& letter) override {
    run_.ledger().require(letter.accepted, letter.entry, "was sync, but finished before it was accepted");
  }
};

}  // namespace

std::unique_ptr<Activity> makeActiveMessages(Run& run) { return std::make_unique<ActiveMessages>(run); }

}  // namespace workload
