#pragma once

#include <errand/transport/base/list.h>

namespace errand::detail {

/// Something that waits for its share of a scarce resource. Its owner provides the memory.
class Contender : public Listed<Contender> {
 public:
  enum class Turn {
    Done,     ///< Wants nothing more. It may have destroyed itself.
    Again,    ///< Used its share, and goes to the back.
    Blocked,  ///< The resource ran out. It stays at the head, and the round ends.
  };

  /// Uses a bounded share of the resource.
  virtual Turn takeTurn() = 0;

 protected:
  ~Contender() = default;
};

/// Serves contenders in rotation, so that none starves.
class Arbiter {
 public:
  bool empty() const { return waiting_.empty(); }

  /// Does nothing if the contender is already waiting.
  void enter(Contender& contender) {
    if (!contender.linked()) waiting_.pushBack(contender);
  }

  /// Puts the contender first, wherever it was waiting, for work that had its turn and must be done again.
  void enterAtHead(Contender& contender) {
    contender.unlink();
    waiting_.pushFront(contender);
  }

  /// Gives turns until nobody waits, and then returns true, or until one is blocked.
  bool dispatch() {
    while (Contender* contender = waiting_.popFront()) {
      const Contender::Turn turn = contender->takeTurn();
      if (turn == Contender::Turn::Again) enter(*contender);
      if (turn != Contender::Turn::Blocked) continue;
      enterAtHead(*contender);
      return false;
    }
    return true;
  }

 private:
  List<Contender> waiting_;
};

}  // namespace errand::detail
