#include "messages.h"

#include <algorithm>

namespace workload {

using namespace errand;

void watch(Machine& machine, Entry& entry, Future<> future, std::shared_ptr<Lent> lent, bool interfere,
           std::function<void(const Status&, bool interfered)> done) {
  Run& run = machine.run;
  const auto follow = [&run, &entry, lent, done](Future<>& pending, bool interfered) {
    pending.then([&run, &entry, lent, done, interfered](const Status& result) {
      run.ledger().ended(entry, result);
      done(result, interfered);
      if (lent) lent->takeBack();
    });
  };
  if (!interfere || !run.oneIn(4)) return follow(future, false);
  const Duration wait = run.someTime(run.oneIn(2) ? run.settings().simulation.latency * 12 : 20ms);
  if (run.oneIn(3)) {
    entry.dueBy =
        run.simulation().now() + wait + kTimerSlack + (run.settings().simulation.rdma ? kGraceTime : 0s);
    return follow(future.timeout(wait), true);
  }
  machine.later(wait, [&run, &entry, lent, follow, held = std::make_shared<Future<>>(std::move(future))] {
    if (held->ready()) return follow(*held, false);
    if (run.mayDrop() && run.oneIn(2)) {
      run.cover("message operation dropped");
      *held = {};
      if (lent) lent->takeBack();
      return run.ledger().ended(entry, Error(ErrorCode::Cancelled, "dropped", Delivery::Unknown));
    }
    run.cover("message operation cancelled");
    run.trace(concat(entry.kind, " ", entry.id, " is cancelled"));
    entry.dueBy = run.simulation().now() + kTimerSlack + kGraceTime;
    held->cancel();
    follow(*held, true);
  });
}

Letter& Messages::open(const char* kind, const Machine& machine, size_t toHost, size_t sizeBytes,
                       bool probe) {
  Entry& entry = run_.ledger().open(kind, machine.host, toHost);
  entry.confirmed = false;
  return letters_.emplace(entry.id, Letter{entry, sizeBytes, probe}).first->second;
}

void Messages::send(Machine& machine, Letter& letter, const Send& start) {
  const auto lent = std::make_shared<Lent>(run_, letter.sizeBytes);
  const Bytes data = pattern(letter.entry.id, 0, letter.sizeBytes);
  std::copy(data.begin(), data.end(), lent->bytes().begin());
  if (!letter.probe && run_.oneIn(10)) lent->planFailure();
  SendOptions& options = letter.options;
  options.protocol = run_.oneIn(3) ? static_cast<Protocol>(run_.below(3)) : Protocol::Auto;
  options.sync = letter.probe || run_.oneIn(3);
  options.copy = run_.oneIn(6);
  run_.trace(concat("  of ", letter.sizeBytes, " B, protocol ", static_cast<int>(options.protocol),
                    options.sync ? ", sync" : "", options.copy ? ", copied" : ""));

  Future<> sending = start(lent->source(), options);
  if (options.copy) lent->takeBack();
  if (sending.ready()) run_.cover("send finished at once");
  run_.ledger().require(!options.copy || options.sync || sending.ready(), letter.entry,
                        "waited though it was copied");
  watch(machine, letter.entry, std::move(sending), lent, !letter.probe,
        [this, &letter, lent](const Status& status, bool interfered) {
          if (status) return letter.options.sync ? checkSync(letter) : void();
          const ErrorCode code = status.error().code();
          run_.ledger().require(!letter.probe, letter.entry, "failed on a healed network");
          run_.ledger().require(run_.settings().rough || interfered || letter.spurned || lent->failed() ||
                                    code == ErrorCode::Overloaded || code == ErrorCode::TooLarge,
                                letter.entry, "failed for no reason");
        });
}

void Messages::decide(Machine& machine, Letter& letter, Message& message, bool lent) {
  Ledger& ledger = run_.ledger();
  ledger.require(message.size() == letter.sizeBytes, letter.entry, "announced the wrong size");
  const uint64_t choice = letter.probe ? 0 : run_.below(10);
  run_.trace(concat(letter.entry.kind, " ", letter.entry.id, " meets decision ", choice));
  if (choice == 9) {
    run_.cover("decision put off");
    return machine.later(run_.someTime(5ms),
                         [this, &machine, &letter, kept = std::make_shared<Message>(std::move(message))] {
                           decide(machine, letter, *kept, false);
                         });
  }
  if (choice == 8) {
    letter.spurned = true;
    run_.cover("message refused");
    return message.refuse(Error(ErrorCode::Declined, "as planned"));
  }
  letter.accepted = true;
  if (choice == 7) {
    // A handler that returns accepts it. Any other owner that lets go declines it.
    letter.spurned = !lent;
    return lent ? ledger.ran(letter.entry, machine.boot) : void(Message(std::move(message)));
  }
  const auto check = [this, &machine, &letter](const Result<Bytes>& got) {
    verify(machine, letter, got, letter.sizeBytes);
  };
  if (choice == 6) return message.view(check);
  if (choice != 5) return receive(machine, letter, message);
  message.keep().then([check](const Result<Buffer>& kept) {
    check(kept ? Result<Bytes>(Bytes(kept->bytes())) : Result<Bytes>(kept.error()));
  });
}

void Messages::receive(Machine& machine, Letter& letter, Message& message) {
  const bool truncated = !letter.probe && run_.oneIn(8);
  const auto lent =
      std::make_shared<Lent>(run_, truncated ? run_.below(letter.sizeBytes + 1) : letter.sizeBytes);
  if (!letter.probe && run_.oneIn(10)) lent->planFailure();
  const auto reported = std::make_shared<uint64_t>(0);
  ReceiveOptions options;
  if (run_.oneIn(4)) {
    options.onFragment = [this, &letter, reported](uint64_t offset, uint64_t sizeBytes) {
      run_.ledger().require(std::exchange(*reported, offset + sizeBytes) == offset, letter.entry,
                            "reported its fragments out of order");
    };
  } else {
    *reported = letter.sizeBytes;
  }
  // From here the receiver may give up.
  letter.spurned = true;
  Entry& entry = run_.ledger().open("receive", machine.host, letter.entry.fromHost);
  entry.confirmed = false;
  watch(machine, entry, message.receive(lent->destination(), options), lent, !letter.probe,
        [this, &machine, &letter, lent, reported](const Status& status, bool interfered) {
          received(machine, letter, status, *lent, interfered);
          run_.ledger().require(!status || *reported == letter.sizeBytes || !machine.worker, letter.entry,
                                "did not report all its fragments");
        });
}

void Messages::received(const Machine& machine, Letter& letter, const Status& status, Lent& lent,
                        bool interfered) {
  const bool fits = lent.bytes().size() >= letter.sizeBytes;
  const bool truncated = !status && status.error().code() == ErrorCode::TooLarge;
  run_.ledger().require(truncated ? !fits && status.error().sizeBytes() == letter.sizeBytes : fits || !status,
                        letter.entry, "was wrong about being truncated");
  if (truncated) run_.cover("message truncated");
  const size_t sizeBytes = std::min(letter.sizeBytes, lent.bytes().size());
  if (status || truncated) return verify(machine, letter, Bytes(lent.bytes().first(sizeBytes)), sizeBytes);
  if (!interfered && !lent.failed()) verify(machine, letter, status.error(), 0);
}

void Messages::verify(const Machine& machine, Letter& letter, const Result<Bytes>& got, size_t sizeBytes) {
  if (got) {
    run_.ledger().ran(letter.entry, machine.boot);
    return run_.ledger().require(same(*got, pattern(letter.entry.id, 0, sizeBytes)), letter.entry,
                                 "was damaged");
  }
  // Without an outage, only the sender's withdrawing it or a want of memory explains this.
  const ErrorCode code = got.error().code();
  run_.ledger().require(!letter.probe && (run_.settings().rough || code == ErrorCode::Cancelled ||
                                          code == ErrorCode::Overloaded),
                        letter.entry, concat("could not be received: ", got.error().message()));
}

void Messages::check() {
  for (const auto& [id, letter] : letters_) {
    const bool mayBeLost = run_.settings().rough || letter.spurned ||
                           letter.sizeBytes > run_.settings().options[letter.entry.toHost].maxBulkBytes;
    run_.ledger().require(letter.seen || mayBeLost || !*letter.entry.ending, letter.entry, "was lost");
  }
}

}  // namespace workload
