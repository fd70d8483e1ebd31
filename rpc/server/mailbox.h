#pragma once

#include <errand/rpc/server/letter.h>

#include <map>
#include <memory>

namespace errand::detail {

/// The letters that wait for an actor, in the order admitted. One that is still arriving holds up only the
/// later letters of its own connection. A letter leaves by unlinking itself.
class Mailbox {
 public:
  bool empty() const { return queue_.empty() && !aside_; }
  void pushBack(Letter& letter) { queue_.pushBack(letter); }

  /// Takes out the next that can start, or gives null.
  Letter* popReady() {
    const Letter* first = queue_.front();
    if (aside_ || (first != nullptr && !first->ready)) [[unlikely]]
      return popPastArriving();
    return queue_.popFront();
  }
  /// The letter has become ready, or has left.
  void onChanged(const Letter& letter) {
    if (aside_) [[unlikely]]
      release(letter.source());
  }

  /// Any one, or null.
  Letter* any() const;
  /// `visit` must not add or remove any.
  template <class Visit>
  void forEach(Visit visit) const {
    if (aside_) {
      for (Letter& letter : aside_->released) visit(letter);
      for (const auto& [source, letters] : aside_->arriving) {
        for (Letter& letter : letters) visit(letter);
      }
    }
    for (Letter& letter : queue_) visit(letter);
  }

 private:
  using Letters = List<Letter, ActorCell>;

  /// Letters that have been passed over. It exists only while there are any.
  struct Aside {
    /// By connection. The first of each is not ready.
    std::map<uint64_t, Letters> arriving;
    /// They can start, and are older than any in the queue.
    Letters released;
  };

  [[gnu::noinline]] Letter* popPastArriving();
  [[gnu::noinline]] void release(uint64_t source);
  void dropAsideIfEmpty();

  Letters queue_;
  std::unique_ptr<Aside> aside_;
};

}  // namespace errand::detail
