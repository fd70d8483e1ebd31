#pragma once

#include <conformance/rig.h>

namespace errand::test {

/// A Rig whose server reads the bulk field of each `script` call into `destination`.
struct Sink : Rig {
  void open() {
    start();
    actor->onScript = [this](NoteCall call) -> Task<> {
      IncomingBulk bulk = call.bulk(call.params().getBulk());
      Pending<void> reading = bulk.readInto(destination);
      ++readsStarted;
      const Status status = co_await reading;
      readsEnded.push_back(status);
      status.value();
    };
  }

  PendingNote offer(Bytes source, Duration timeout = patience()) {
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(source));
    return request.timeout(timeout).send();
  }

  /// Whether a pattern that is put in `from` arrives in `into`.
  Verdict moves(MutableBytes from, MutableBytes into, Where where = {}) {
    fillPattern(from, ++seed_);
    destination = into;
    const Result<NoteReply> reply = finish(offer(from), where);
    return verdict(reply && isPattern(into, from.size(), seed_), reply.status());
  }

  MutableBytes destination;
  size_t readsStarted = 0;
  std::vector<Status> readsEnded;

 private:
  uint64_t seed_ = 100;
};

}  // namespace errand::test
