#include <errand/transport/base/arbiter.h>

#include <support/checks.h>

#include <functional>

namespace errand::detail {
namespace {

/// Senders that each want some turns of a link with limited room.
struct Contest {
  struct Sender final : Contender {
    Sender(Contest& owner, char letter, int turns) : contest(owner), name(letter), wanted(turns) {
      contest.arbiter.enter(*this);
    }
    Turn takeTurn() override {
      if (contest.room == 0) return Turn::Blocked;
      --contest.room;
      contest.served += name;
      if (onTurn) onTurn();
      return --wanted > 0 ? Turn::Again : Turn::Done;
    }
    Contest& contest;
    char name;
    int wanted;
    std::function<void()> onTurn;
  };

  bool grant(int turns) {
    room = turns;
    return arbiter.dispatch();
  }

  Arbiter arbiter;
  int room = 0;
  std::string served;
};

BOOST_FIXTURE_TEST_SUITE(arbiter, Contest)

BOOST_AUTO_TEST_CASE(serves_in_rotation_however_the_room_is_doled_out) {
  for (int portion = 1; portion <= 10; ++portion) {
    served.clear();
    Sender a(*this, 'a', 5), b(*this, 'b', 1), c(*this, 'c', 3);
    for (int rounds = 0; !grant(portion) && rounds < 100; ++rounds) {
    }
    BOOST_TEST(served == "abcacacaa");
    BOOST_TEST(arbiter.empty());
  }
}

BOOST_AUTO_TEST_CASE(a_newcomer_waits_one_round_behind_the_greedy) {
  Sender a(*this, 'a', 1000), b(*this, 'b', 1000);
  BOOST_TEST(!grant(3));
  Sender late(*this, 'x', 1);
  grant(5);
  BOOST_TEST(served == "ababaxba");
}

BOOST_AUTO_TEST_CASE(entering_again_gains_no_second_place) {
  Sender a(*this, 'a', 3), b(*this, 'b', 3);
  arbiter.enter(a);
  a.onTurn = [&] { arbiter.enter(a); };
  grant(4);
  BOOST_TEST(served == "abab");
}

BOOST_AUTO_TEST_CASE(a_contender_that_is_destroyed_in_anothers_turn_leaves) {
  Sender a(*this, 'a', 2);
  auto b = std::make_unique<Sender>(*this, 'b', 2);
  Sender c(*this, 'c', 2);
  a.onTurn = [&] { b.reset(); };
  BOOST_TEST(grant(100));
  BOOST_TEST(served == "acac");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
