#include "prober.h"

#include <support/pattern.h>

namespace errand::test {
namespace {

void copyMessage(const NoteCall& call) {
  const Note::Reader params = call.params();
  Note::Builder results = call.results();
  results.setTag(params.getTag());
  if (params.hasData()) results.setData(params.getData());
  if (params.hasPieces()) results.setPieces(params.getPieces());
}

Task<> copyAll(NoteCall call) {
  copyMessage(call);
  const Note::Reader params = call.params();
  if (params.hasBulk()) {
    IncomingBulk bulk = call.bulk(params.getBulk());
    Result<Buffer> buffer = co_await bulk.read();
    call.results().setBulk(call.attach(*std::move(buffer)));
  }
  if (!params.hasBulks()) co_return;
  auto copies = call.results().initBulks(params.getBulks().size());
  for (unsigned i = 0; i < copies.size(); ++i) {
    IncomingBulk bulk = call.bulk(params.getBulks()[i]);
    Result<Buffer> buffer = co_await bulk.read();
    copies.setWithCaveats(i, call.attach(*std::move(buffer)));
  }
}

}  // namespace

NoteRequest noted(NoteRequest request, uint64_t tag, size_t dataBytes) {
  request.setTag(tag);
  if (dataBytes > 0) fillPattern(asBytes(request.initData(dataBytes)), tag);
  return request;
}

bool isNote(Note::Reader note, uint64_t tag, size_t dataBytes) {
  return note.getTag() == tag && isPattern(asBytes(note.getData()), dataBytes, tag);
}

void Prober::release() {
  while (!gates_.empty() && !gates_.front().wanted()) gates_.pop_front();
  if (gates_.empty()) throw std::logic_error("no call is held");
  gates_.front().fulfil();
}

void Prober::answerWithBulk(const std::shared_ptr<std::vector<std::byte>>& data) {
  onScript = [data](NoteCall call) -> Task<> {
    call.results().setBulk(call.attach(SharedBuffer(*data, data)));
    return {};
  };
}

void Prober::releaseAll() {
  open_ = true;
  for (Promise<void>& gate : gates_) gate.fulfil();
}

Task<> Prober::echo(NoteCall call) {
  started.push_back(call.params().getTag());
  copyMessage(call);
  return {};
}

Task<> Prober::mirror(NoteCall call) {
  started.push_back(call.params().getTag());
  return copyAll(std::move(call));
}

Task<> Prober::hold(NoteCall call) {
  started.push_back(call.params().getTag());
  if (!open_) {
    Pending<void> released = gates_.emplace_back(node()).pending();
    ++holding_;
    const Status status = co_await released;
    --holding_;
    if (!status) {
      interruptions.push_back(status.error());
      co_return;
    }
  }
  co_await copyAll(call);
}

Task<> Prober::script(NoteCall call) {
  started.push_back(call.params().getTag());
  return onScript(std::move(call));
}

}  // namespace errand::test
