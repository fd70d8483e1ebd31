// Who gets memory when the budget is full.
#include "seam.h"

#include <errand/rpc/server/memory_budget.h>

namespace errand::test {
namespace {

using detail::MemoryBudget;

struct Fetch final : MemoryBudget::Claim {
  explicit Fetch(uint64_t mebibytes) { sizeBytes = mebibytes << 20; }
  bool fitsItsActor() const override { return true; }
  void onGranted() override { granted = true; }
  bool granted = false;
};

struct Budget : SeamRig {
  MemoryBudget budget{core.loop(), 64 << 20};
  MemoryBudget::Share rude{budget};
  MemoryBudget::Share polite{budget};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(memory_budget, Budget)

BOOST_AUTO_TEST_CASE(a_claim_waits_for_its_own_share_and_holds_up_no_other) {
  Fetch first(10), second(10), other(10);
  rude.grant(first);
  BOOST_TEST(!rude.canGrantNow(second));
  rude.wait(second);
  BOOST_TEST(polite.canGrantNow(other));
  runFor(1ms);
  BOOST_TEST(!second.granted);
  rude.giveBack(first);
  runFor(1ms);
  BOOST_TEST(second.granted);
  BOOST_TEST(budget.usedBytes() == second.sizeBytes);
}

BOOST_AUTO_TEST_CASE(replies_that_nobody_takes_and_a_call_stuck_behind_them_stop_no_other_connection) {
  Fetch stuck(1), next(1), other(1);
  rude.grant(stuck);
  rude.takeForReply(60 << 20);
  BOOST_TEST(!polite.canGrantNow(other));
  polite.wait(other);
  rude.setHeldBack(true);
  BOOST_TEST(!rude.canGrantNow(next));
  runFor(1ms);
  BOOST_TEST(other.granted);
}

BOOST_AUTO_TEST_CASE(only_a_small_call_always_fits) {
  BOOST_TEST(rude.hasEagerRoom(12 << 20));
  rude.takeEager(16 << 20);
  BOOST_TEST(!rude.hasEagerRoom(1));
  BOOST_TEST(polite.hasEagerRoom(4096));
  BOOST_TEST(!polite.hasEagerRoom(2 << 20));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
