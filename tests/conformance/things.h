// An actor that makes and passes on references, for the tests of references, streams and supervision.
#pragma once

#include <numeric>

#include "objects.errand.h"
#include "rig.h"

namespace errand::test {

using Numbers = std::vector<uint64_t>;
using ThingCall = Call<Things, Things>;

/// What the Things of one test have done, and should do. It outlives them.
struct Ledger {
  Numbers noted;
  int alive = 0;
  std::function<Task<>(ThingCall)> script;
  std::function<Task<>(ThingActor::WriteCall)> afterWrite;
};

class PlainThing : public ThingActor {
 public:
  PlainThing(std::shared_ptr<Ledger> ledger, uint64_t number) : ledger_(std::move(ledger)), number_(number) {
    ++ledger_->alive;
  }
  ~PlainThing() override { --ledger_->alive; }

  Task<> note(ThingCall call) override {
    ledger_->noted.push_back(call.params().getNumber());
    call.results().setNumber(number_);
    return {};
  }
  Task<> open(ThingCall call) override {
    if (call.params().getNumber() == kForbidden) throw Exception(ErrorCode::PermissionDenied, "not that one");
    call.results().setThing(node().spawnOwned<PlainThing>(ledger_, call.params().getNumber()).ref());
    call.results().setData(call.params().getData());
    return {};
  }
  Task<> script(ThingCall call) override { return ledger_->script(call); }
  Task<> again(ThingCall call) override { return ledger_->script(call); }
  Task<> write(WriteCall call) override {
    ledger_->noted.push_back(call.params().getNumber());
    return ledger_->afterWrite ? ledger_->afterWrite(call) : Task<>();
  }

  static constexpr uint64_t kForbidden = 666;

 private:
  const std::shared_ptr<Ledger> ledger_;
  const uint64_t number_;
};

template <class Request>
Request numbered(Request request, uint64_t number, size_t dataBytes = 0) {
  request.setNumber(number);
  if (dataBytes > 0) request.initData(dataBytes);
  return request;
}

/// 1 to `count`.
inline Numbers upTo(size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

/// A server that publishes Thing 1 as "thing", and a client that listens nowhere.
struct ThingRig : Rig {
  void startThings() {
    startApart();
    served = server->spawn<PlainThing>(ledger, 1);
    server->publish("thing", served);
    thing = client->connect<Thing>(address + "/thing");
  }

  Result<Reply<Things>> tryNote(const Ref<Thing>& target, Where where = {}) {
    return finish(target.noteRequest().send(), where);
  }
  uint64_t numberOf(const Ref<Thing>& target, Where where = {}) {
    return tryNote(target, where)->getNumber();
  }
  Ref<Thing> open(const Ref<Thing>& target, uint64_t number, Where where = {}) {
    return finish(numbered(target.openRequest(), number).send(), where)->getThing();
  }
  /// Hands `sent` to the script of `target`, and gives what arrived there.
  Ref<Thing> handOver(const Ref<Thing>& sent, const Ref<Thing>& target, Where where = {}) {
    Ref<Thing> arrived;
    ledger->script = [&](ThingCall call) { return arrived = call.params().getThing(), Task<>(); };
    auto request = target.scriptRequest();
    request.setThing(sent);
    finish(request.send(), where).value();
    ledger->script = nullptr;
    return arrived;
  }
  /// Another node, which publishes that Thing as "thing".
  std::pair<Node&, std::string> addServer(uint64_t number, const std::shared_ptr<Ledger>& its = nullptr) {
    Node& node = addNode();
    node.publish("thing", node.spawn<PlainThing>(its ? its : ledger, number));
    return {node, node.listen(freshAddress())};
  }

  std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();
  Local<PlainThing> served;
  Ref<Thing> thing;
};

struct ThingPair : ThingRig {
  void setup() { startThings(); }
};

}  // namespace errand::test
