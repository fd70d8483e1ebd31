// The fixtures of the conformance suite. docs/conformance.md says how to use and extend it.
#pragma once

#include <support/checks.h>
#include <support/child_process.h>
#include <support/pattern.h>
#include <support/scale.h>

#include <list>

#include "prober.h"

namespace errand::test {

using namespace std::chrono_literals;

using Tags = std::vector<uint64_t>;

/// Then a rig arms its loops, so that tests pass through sleeping and waking.
inline constexpr int kIdleTurnsBeforeDozing = 32;

/// What the ERRAND_* variables say, with timeouts that no healthy test meets. A node that is given these
/// reads no variable itself, so a test's changes stand.
Options testOptions();
/// The first of ERRAND_TRANSPORTS.
std::string transportUnderTest();
/// Somewhere to listen, from ERRAND_TEST_LISTEN. Each is different.
std::string freshAddress();
/// A Buffer of `node` that holds a pattern.
Buffer patternBuffer(Node& node, size_t sizeBytes, uint64_t seed);
/// Sends `count` calls, with tags from 0 up.
std::vector<PendingNote> sendMany(const std::function<NoteRequest()>& request, size_t count,
                                  size_t dataBytes = 0);
/// From 0 up.
Tags firstTags(size_t count);
/// Has a node add what it logs to `text`, which must outlive it.
void logTo(Options& options, std::string& text);

/// For handing options to a child process. `optionsFrom` takes the arguments that have a `=`.
Arguments withOptions(Arguments arguments, const Options& options);
Options optionsFrom(const Arguments& arguments);
/// For child roles: publishes `actor` as "probe", listens at the first argument and says where.
void announce(Node& node, const AnyLocal& actor, const Arguments& arguments);
/// Serves a Prober until it is killed.
extern const ChildRole kServer;

/// The line of the test that is waiting.
struct Where {
  Where(const char* inFile = __builtin_FILE(), int atLine = __builtin_LINE()) : file(inFile), line(atLine) {}
  const char* file;
  int line;
};

/// A child process that has announced itself.
struct ChildServer : ChildProcess {
  using ChildProcess::ChildProcess;
  std::string address;
};

/// Nodes that take turns in the test's thread. After the test, it checks that they come to rest, and that
/// their connections use the transport under test.
class Rig {
 public:
  Rig();
  ~Rig();
  void teardown();

  Node& addNode(const Options& options = testOptions());
  void destroy(Node& node);
  /// A node that is paused gets no turns, as if its thread were busy.
  void pause(Node& node);
  void resume(Node& node);

  /// Gives each node one turn, and says whether any had work.
  bool turn();
  /// Runs the nodes until `condition` holds. If that takes longer than `patience()`, the test ends as failed.
  void until(const std::function<bool()>& condition, Where where = {});
  /// Runs the nodes for that long, unscaled. Only for showing that something does not happen.
  void runFor(Duration duration);
  /// Runs the nodes until the result is here, and takes it.
  template <class T>
  Result<T> finish(Pending<T>& pending, Where where = {}) {
    until([&] { return pending.ready(); }, where);
    return pending.wait();
  }
  template <class T>
  Result<T> finish(Pending<T>&& pending, Where where = {}) {
    return finish(pending, where);
  }
  /// Takes each result, and says whether they are the notes with tags from 0 up.
  Verdict allEchoed(std::vector<PendingNote>& calls, size_t dataBytes = 0, Where where = {});
  /// Until no node has a call or a transfer.
  void untilAtRest(Where where = {});

  /// A reference whose connection is open, over the transport under test.
  Ref<Probe> connect(Node& from, const std::string& to, const std::string& name = "probe", Where where = {});
  /// Whether a call goes there and back intact.
  Verdict echoes(const Ref<Probe>& target, size_t dataBytes = 64, Where where = {});
  /// The same, for a connection that may have been lost: it waits until a call gets through.
  void untilEchoes(const Ref<Probe>& target, Where where = {});
  /// Sends a `hold` call through `probe`, and waits until its handler is holding.
  PendingNote hold(uint64_t tag = 0, Where where = {});

  /// `role` calls `announce`, and `extra` follows the address in its arguments.
  ChildServer& startChild(const ChildRole& role = kServer, const Options& options = testOptions(),
                          const std::string& at = freshAddress(), const Arguments& extra = {});
  /// Waits for a line that starts with `prefix`, and gives the rest.
  std::string hear(ChildProcess& child, const std::string& prefix, Where where = {});

  /// Makes `server`, with `actor` published as "probe" at `address`, and `client`, which has not connected.
  void startApart();
  /// The same, and connects `probe` from the client.
  void start();
  /// Another Prober on the server, and the client's reference to it.
  template <class T = Prober>
  std::pair<Local<T>, Ref<Probe>> addActor(const std::string& name) {
    const Local<T> added = server->spawn<T>();
    server->publish(name, added);
    return {added, connect(*client, address, name)};
  }

  /// Change these before `start`.
  Options serverOptions = testOptions();
  Options clientOptions = testOptions();
  /// Change these if the test means them to be otherwise.
  std::string expectedTransport = transportUnderTest();
  uint64_t expectedCallbackExceptions = 0;

  /// For `logTo`.
  std::string logged;

  Node* server = nullptr;
  Node* client = nullptr;
  std::string address;
  Local<Prober> actor;
  Ref<Probe> probe;

 private:
  struct Member {
    std::unique_ptr<Node> node;
    bool paused = false;
  };

  Member& member(const Node& node);
  bool runUntil(const std::function<bool()>& condition, TimePoint limit);
  void doze();
  std::string describeNodes() const;

  std::list<Member> members_;
  std::list<ChildServer> children_;
  uint64_t lastEchoTag_ = 1ULL << 32;
};

/// A Rig that has been started.
struct Pair : Rig {
  void setup() { start(); }
};

}  // namespace errand::test
