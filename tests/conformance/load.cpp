#include "load.h"

#include <support/own_process.h>

#include <fcntl.h>

namespace errand::test {
namespace {

using detail::Fd;
using detail::Mapping;

/// A byte for each tag, in a sparse file.
constexpr size_t kLedgerBytes = 64 * kMiB;

std::atomic_ref<uint8_t> runsOf(const Mapping& ledger, uint64_t tag) {
  require(tag < kLedgerBytes, "the ledger is full");
  return std::atomic_ref(reinterpret_cast<uint8_t*>(ledger.data())[tag]);
}

void serveWithLedger(const Arguments& arguments) {
  const Mapping ledger = Mapping::shared(Fd(std::stoi(arguments.at(1))), kLedgerBytes, true).value();
  Node node(optionsFrom(arguments));
  const Local<ReentrantProber> actor = node.spawn<ReentrantProber>();
  actor->onScript = [&](NoteCall call) -> Task<> {
    const Note::Reader params = call.params();
    const uint64_t tag = params.getTag();
    call.results().setTag(tag);
    if (params.hasPieces()) {
      const auto text = params.getPieces()[0].asChars();
      const Ref<Probe> next = node.connect<Probe>({text.begin(), text.size()});
      NoteRequest request = noted(next.scriptRequest(), tag);
      (co_await request.send()).value();
      co_return;
    }
    ++runsOf(ledger, tag);
    IncomingBulk bulk = call.bulk(params.getBulk());
    const Buffer buffer = (co_await bulk.read()).value();
    require(isPattern(buffer.bytes(), buffer.size(), tag), "the bulk field is damaged");
    call.results().setData(params.getData());
  };
  announce(node, actor, arguments);
  say("identity " + actor.ref().toString());
  node.run();
}

}  // namespace

const ChildRole kLedgerServer("ledger_server", serveWithLedger);

struct Load::State : std::enable_shared_from_this<State> {
  struct Entry {
    int endings = 0;
    Status status;
  };

  explicit State(Node& node) : caller(node) {
    requireCall(fcntl(file.get(), F_SETFD, 0) == 0, "leaving the ledger open for children");
  }

  PendingNote send(const Lane& lane) {
    const uint64_t tag = entries.size();
    entries.emplace_back();
    NoteRequest request = noted(lane.target.scriptRequest(), tag, lane.dataBytes);
    if (lane.bulkBytes > 0) request.setBulk(request.attach(patternBuffer(caller, lane.bulkBytes, tag)));
    if (!lane.onward.empty())
      request.initPieces(1).set(0, kj::arrayPtr(lane.onward.data(), lane.onward.size()).asBytes());
    return request.send();
  }

  void record(uint64_t tag, size_t dataBytes, const Result<NoteReply>& reply) {
    ++endings;
    ++entries[tag].endings;
    entries[tag].status = reply.status();
    if (reply && !isNote(*reply, tag, dataBytes))
      entries[tag].status = Error(ErrorCode::Failed, "the reply is damaged", Delivery::Delivered);
  }

  void drive(Lane& lane) {
    if (stopping) return;
    const uint64_t tag = entries.size();
    send(lane).then([self = shared_from_this(), &lane, tag](const Result<NoteReply>& reply) {
      self->record(tag, lane.dataBytes, reply);
      if (reply) {
        ++lane.successes;
        self->drive(lane);
      } else if (!self->stopping) {
        lane.errors.append(reply.error().message()).append("\n");
        self->caller.sleep(1ms).then([self, &lane](const Status&) { self->drive(lane); });
      }
    });
  }

  Node& caller;
  const Fd file = detail::createSealedFile("ledger", kLedgerBytes).value();
  const Mapping ledger = Mapping::shared(file, kLedgerBytes, true).value();
  std::list<Lane> lanes;
  std::vector<Entry> entries;
  uint64_t endings = 0;
  bool stopping = false;
};

Load::Load(Node& caller) : state_(std::make_shared<State>(caller)) {}
Load::~Load() { state_->stopping = true; }

std::string Load::ledger() const { return std::to_string(state_->file.get()); }
uint64_t Load::endings() const { return state_->endings; }

const Load::Lane& Load::add(Lane lane) {
  Lane& added = state_->lanes.emplace_back(std::move(lane));
  state_->drive(added);
  return added;
}

void Load::sendOne(const Lane& lane) {
  const uint64_t tag = state_->entries.size();
  state_->send(lane).then([state = state_, tag, dataBytes = lane.dataBytes](const Result<NoteReply>& reply) {
    state->record(tag, dataBytes, reply);
  });
}

void Load::untilEachSucceeds(Rig& rig, uint64_t count, Where where) const {
  std::vector<std::pair<const Lane*, uint64_t>> goals;
  for (const Lane& lane : state_->lanes) goals.emplace_back(&lane, lane.successes + count);
  for (const auto& goal : goals) rig.until([&] { return goal.first->successes >= goal.second; }, where);
}

std::map<Delivery, size_t> Load::stopAndCheck(Rig& rig) {
  state_->stopping = true;
  rig.until([&] { return state_->endings >= state_->entries.size(); });
  std::map<Delivery, size_t> failures;
  for (uint64_t tag = 0; tag < state_->entries.size(); ++tag) {
    const auto& [endings, status] = state_->entries[tag];
    const int runs = runsOf(state_->ledger, tag);
    const bool truthful = status ? runs == 1
                                 : status.error().code() == ErrorCode::Disconnected &&
                                       runs <= (status.error().delivery() == Delivery::NotDelivered ? 0 : 1);
    if (endings != 1 || !truthful) {
      BOOST_FAIL("call " << tag << " ended " << endings << " times and ran " << runs
                         << " times: " << succeeded(status).message().str());
    }
    if (!status) ++failures[status.error().delivery()];
  }
  BOOST_TEST_MESSAGE(state_->entries.size() << " calls, of which failed: " << failures[Delivery::NotDelivered]
                                            << " not delivered, " << failures[Delivery::Unknown]
                                            << " unknown, " << failures[Delivery::Delivered] << " delivered");
  return failures;
}

}  // namespace errand::test
