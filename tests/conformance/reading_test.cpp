// What a reader of a received message may do, and which messages it refuses.
#include <cstring>

#include "rig.h"

namespace errand::test {
namespace {

NoteRequest nested(NoteRequest request, size_t depth) {
  Note::Builder note = request;
  for (size_t level = 1; level < depth; ++level) note = note.initInner();
  note.setTag(depth);
  return request;
}

uint64_t innermostTag(Note::Reader note) {
  while (note.hasInner()) note = note.getInner();
  return note.getTag();
}

/// Makes every piece point to the bytes of the first, as no builder would.
void aliasPieces(Note::Builder note, unsigned count, size_t pieceBytes) {
  auto pieces = note.initPieces(count);
  pieces.init(0, pieceBytes);
  // Seen as a struct, the first pointer lies where its empty data section does.
  const auto raw =
      capnp::AnyList::Reader(pieces.asReader()).as<capnp::List<capnp::AnyStruct>>()[0].getDataSection();
  auto* words = reinterpret_cast<uint64_t*>(const_cast<capnp::byte*>(raw.begin()));
  const bool far = (words[0] & 3) == 2;
  for (unsigned i = 1; i < count; ++i) words[i] = far ? words[0] : words[0] - 4 * i;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(reading, Rig)

BOOST_AUTO_TEST_CASE(a_valid_message_can_be_read_again_and_again) {
  start();
  for (const size_t sizeBytes : {size_t{900}, kMiB}) {
    const NoteReply reply = finish(noted(probe.echoRequest(), 1, sizeBytes).send()).value();
    size_t total = 0;
    while (total < 100 * kMiB) total += reply.getData().size();
    BOOST_TEST(isNote(reply, 1, sizeBytes));
  }
}

BOOST_AUTO_TEST_CASE(nesting_is_limited_by_its_option_on_the_side_that_reads) {
  clientOptions.maxNestingDepth = 100;
  start();
  actor->onScript = [](NoteCall call) {
    if (call.params().hasInner()) call.results().setInner(call.params().getInner());
    return Task<>();
  };
  BOOST_TEST(innermostTag(finish(nested(probe.scriptRequest(), 100).send()).value()) == 100U);
  BOOST_TEST(failed(finish(nested(probe.scriptRequest(), 101).send()), ErrorCode::TooLarge,
                    Delivery::Delivered, "maxNestingDepth (100)"));
  BOOST_TEST(succeeded(finish(nested(probe.echoRequest(), 512).send())));
  BOOST_TEST(
      failed(finish(nested(probe.echoRequest(), 513).send()), ErrorCode::TooLarge, "maxNestingDepth (512)"));
}

BOOST_AUTO_TEST_CASE(a_message_whose_pointers_share_bytes_is_refused_in_either_direction) {
  start();
  for (const size_t pieceBytes : {size_t{64}, 100 * kKiB}) {
    NoteRequest request = probe.echoRequest();
    aliasPieces(request, 8, pieceBytes);
    BOOST_TEST(failed(finish(request.send()), ErrorCode::Protocol, "amplify"));

    actor->onScript = [=](NoteCall call) { return aliasPieces(call.results(), 8, pieceBytes), Task<>(); };
    BOOST_TEST(failed(finish(probe.scriptRequest().send()), ErrorCode::Protocol, "amplify"));
  }
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
