#pragma once

#include <errand/rpc/stock/cap_tables.h>

#include <deque>
#include <map>

namespace errand::detail::stock {

/// The calls that the peer makes over one connection. Its `on` functions throw if the peer is at fault.
class Answers : Immovable {
 public:
  explicit Answers(Connection& connection);
  ~Answers();

  bool empty() const { return answers_.empty(); }
  /// Those that have no Return yet.
  size_t unreturned() const { return unreturned_; }
  /// Whether the peer may still name its results.
  bool isOpen(uint32_t id) const;
  /// Takes it to the capability at its path in the results of an open answer.
  void accept(uint32_t id, Waiting& waiting);

  void onBootstrap(rpc::Bootstrap::Reader bootstrap);
  /// False if it belongs to a higher level.
  bool onCall(rpc::Call::Reader call, std::span<const Bytes> segments);
  void onFinish(rpc::Finish::Reader finish);
  void onReply(IncomingCall& call, Bytes small);

  /// The results of a call that were to stay here are those of `question`. Throws if there is no such call.
  void takeTailCall(uint32_t id, uint32_t question);
  void abandonTailCall(uint32_t id);
  void close(const Error& why);

 private:
  class Answer;

  Rc<Answer> add(uint32_t id);
  Answer* find(uint32_t id) const;
  void deliver(Answer& answer, const Result<Callee*>& callee);
  void forward(Answer& answer, Waiting& waiting);
  void onFilled(Answer& answer);
  void resolve(Answer& answer, Result<Payload> results);
  void sendReturn(Answer& answer, const Result<Payload>& results);
  void handOverTailCall(Answer& answer);
  void cancelIfUnwanted(Answer& answer);
  void removeIfDone(Answer& answer);
  void serveWaiting(Answer& answer);

  Connection& connection_;
  // Not a hash table, since the peer chooses the keys.
  std::map<uint32_t, Rc<Answer>> answers_;
  size_t unreturned_ = 0;
  Rc<Callee> bootstrap_;
  // One answer can resolve the next, to any depth, so they are served from a queue.
  std::deque<Rc<Answer>> resolved_;
  bool serving_ = false;
};

}  // namespace errand::detail::stock
