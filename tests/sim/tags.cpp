// Tag messages. A tag is the message's id above one of a few classes, which masked receives ask for.
#include "messages.h"

namespace workload {
namespace {

using namespace errand;

constexpr uint64_t kClasses = 3;
// Receives of the other classes are posted blind, so their messages have a known largest size.
constexpr uint64_t kLargeClass = 2;
constexpr size_t kMaxBlindBytes = 10 << 10;
constexpr uint64_t kClassMask = 0xff;

class Tags final : public Messages {
 public:
  using Messages::Messages;

  std::vector<std::string> goals() const override {
    return {"tag message: ok", "tag receive: ok", "tag expected",
            "tag unexpected",  "tag claimed",     "tag receive cancelled"};
  }

  void act(Machine& machine) override {
    if (run_.oneIn(2)) return start(machine, run_.below(run_.hosts()), false);
    TagFilter filter{run_.below(kClasses), kClassMask};
    if (run_.oneIn(3)) filter.from = endpointTo(machine, run_.below(run_.hosts()));
    if (filter.tag == kLargeClass || run_.oneIn(3)) {
      claim(machine, filter);
    } else {
      post(machine, filter, kMaxBlindBytes);
    }
  }

  void quiesce(Machine& machine) override {
    while (claim(machine, {.mask = 0})) {
    }
  }

  void probe(Machine& machine, size_t toHost) override { start(machine, toHost, true); }

  // MPI's rule: a receive that could have taken an earlier message did not leave it to a later receive.
  void check() override {
    Messages::check();
    for (const auto& [queue, matches] : matches_) {
      for (const Match& later : matches) {
        for (const Match& earlier : matches) {
          run_.ledger().require(later.exact || earlier.id >= later.id || earlier.receive < later.receive,
                                letter(later.id).entry, "overtook an earlier message with its tag");
        }
      }
    }
  }

 private:
  struct Match {
    uint64_t id;
    uint64_t receive;  // Rises in the order that they were posted.
    bool exact;
  };

  void start(Machine& machine, size_t toHost, bool probe) {
    const uint64_t kind = run_.below(kClasses);
    const size_t sizeBytes =
        probe ? 900 : std::min(run_.someSize(), kind == kLargeClass ? SIZE_MAX : kMaxBlindBytes);
    Letter& letter = open("tag message", machine, toHost, sizeBytes, probe);
    const uint64_t tag = tags_[letter.entry.id] = letter.entry.id << 8 | kind;
    if (Machine* receiver = run_.machine(toHost); probe || (run_.isAwake(toHost) && run_.oneIn(3)))
      post(*receiver, {.tag = tag}, sizeBytes);
    const Endpoint endpoint = endpointTo(machine, toHost);
    send(machine, letter, [&](const Source& payload, const SendOptions& options) {
      return endpoint.sendTag(tag, payload, options);
    });
  }

  void post(Machine& machine, const TagFilter& filter, size_t sizeBytes) {
    Entry& entry = run_.ledger().open("tag receive", machine.host, machine.host);
    entry.confirmed = false;
    const auto waiting = machine.worker->probeTag(filter);
    run_.cover(waiting ? "tag unexpected" : "tag expected");
    const auto lent = std::make_shared<Lent>(run_, sizeBytes);
    const auto receiving =
        std::make_shared<Future<TagInfo>>(machine.worker->receiveTag(filter, lent->destination()));
    // Cancelling never loses a message, and ends the receives that none will come for.
    const Duration patience = run_.healed() ? 1s : run_.someTime(run_.settings().pace * 20);
    machine.later(patience, [=, this, &machine, &entry, order = ++receives_] {
      receiving->cancel();
      receiving->then([=, this, &machine, &entry](const Result<TagInfo>& info) {
        run_.ledger().ended(entry, info.status());
        if (info) {
          run_.ledger().require(!waiting || waiting->tag == info->tag, entry,
                                "got another message than the probe");
          Letter& matched = match(machine, filter, *info, order);
          matched.accepted = true;
          received(machine, matched, {}, *lent, false);
        } else if (info.error().code() == ErrorCode::Cancelled) {
          run_.cover("tag receive cancelled");
        } else {
          run_.ledger().require(run_.settings().rough, entry, "failed for no reason");
        }
        lent->takeBack();
      });
    });
  }

  bool claim(Machine& machine, const TagFilter& filter) {
    const auto info = machine.worker->probeTag(filter);
    auto message = machine.worker->claimTag(filter);
    run_.require(info.has_value() == message.has_value() && (!info || info->tag == message->tag()),
                 "probeTag and claimTag disagree");
    if (!info || !message) return false;
    run_.cover("tag claimed");
    decide(machine, match(machine, filter, *info, ++receives_), *message, false);
    return true;
  }

  Letter& match(const Machine& machine, const TagFilter& filter, const TagInfo& info, uint64_t order) {
    Letter& matched = letter(info.tag >> 8);
    const auto require = [&](bool kept, const char* breach) {
      run_.ledger().require(kept, matched.entry, breach);
    };
    require(!std::exchange(matched.seen, true), "was matched twice");
    require(((info.tag ^ filter.tag) & filter.mask) == 0 && (!filter.from || filter.from == info.from),
            "matched a filter that excludes it");
    require(info.sizeBytes == matched.sizeBytes && hostOf(machine, info.from) == matched.entry.fromHost,
            "was described wrongly");
    matches_[{machine.boot, info.from.id(), info.tag & kClassMask}].push_back(
        {matched.entry.id, order, filter.mask == UINT64_MAX});
    return matched;
  }

  void checkSync(Letter& letter) override {
    const Machine* receiver = run_.machine(letter.entry.toHost);
    run_.ledger().require(receiver == nullptr || !receiver->worker->probeTag({.tag = tags_[letter.entry.id]}),
                          letter.entry, "was sync, but finished before a receive had matched");
  }

  std::map<uint64_t, uint64_t> tags_;  // By id.
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, std::vector<Match>> matches_;
  uint64_t receives_ = 0;
};

}  // namespace

std::unique_ptr<Activity> makeTags(Run& run) { return std::make_unique<Tags>(run); }

}  // namespace workload
