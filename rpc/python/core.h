// A node, and the rules by which Python's threads share it.
#pragma once

#include <errand/rpc/dynamic.h>
#include <errand/rpc/python/objects.h>

#include <semaphore.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

namespace errand::python {

class Operation;
class PythonActor;

/// Whatever uses the node, or copies or destroys one of its handles, holds its Lock. Turns run without the
/// GIL, and only two kinds of Python code run within one: handlers, and the `authorize` hook. All else waits
/// for its end.
///
/// With an asyncio loop, that loop takes the turns. Without one the node is *blocking*: one of the threads
/// that wait for a result takes them, for all.
class Core : public std::enable_shared_from_this<Core> {
 public:
  /// The last three may be None. `tasks` is the set of the handlers' tasks.
  static std::shared_ptr<Core> open(Options options, py::object loop, py::object tasks, py::object authorize);
  Core(py::object loop, py::object tasks) : loop_(std::move(loop)), tasks_(std::move(tasks)) {}
  ~Core();

  /// It is recursive, and releases the GIL if it must wait. Somebody must keep the core alive meanwhile.
  class Lock {
   public:
    explicit Lock(Core& core) : core_(core) { core.lock(); }
    Lock(const Lock&) = delete;
    ~Lock() { core_.unlock(); }

   private:
    Core& core_;
  };
  /// For the time that a handler runs, which may wait for other threads.
  class Unlock {
   public:
    explicit Unlock(Core& core) : core_(core) { core.unlock(); }
    Unlock(const Unlock&) = delete;
    ~Unlock();

   private:
    Core& core_;
  };

  /// Under the lock. Throws if it is closed, or if this is not the thread of its loop.
  Node& node();
  bool closed() const { return closed_; }
  bool blocking() const { return loop_.is_none(); }
  const py::object& loop() const { return loop_; }
  /// Whether this is a forked child of the process that made it.
  bool inherited() const { return forks_ != forksSoFar; }
  void requireOwnProcess() const;
  void requireOwnThread() const;
  void close();
  static void closeAll();
  static void onFork() { ++forksSoFar; }

  /// Destroys one of the node's handles, on any thread and without waiting.
  template <class T>
  void dispose(std::optional<T>& handle) {
    if (inherited()) return (void)new T(*std::move(handle));
    if (!tryLock()) return disposeLater(std::make_shared<T>(*std::move(handle)));
    handle.reset();
    unlock();
  }

  // These are for the node's callbacks.
  /// Keeps it until the turn ends.
  void takeGil();
  void onEnded(Operation& operation);
  /// Calls `callable(argument)` from the loop, ahead of the results that have come. Needs the GIL.
  void post(py::object callable, py::object argument);
  /// Has the loop raise this after the turn.
  void interrupt(std::exception_ptr exception) { interruption_ = std::move(exception); }

  // For a node in a loop (asyncio.cpp).
  /// What the loop calls when the descriptor is readable, or because it was asked to.
  void service(bool asked);
  /// Makes a task the current one, and gives its errand._support.Runner. Handlers that end without waiting
  /// share it.
  py::object enterTask();
  /// After such a handler. The next gets another task if this one has kept or cancelled it.
  void reviewTask();
  void leaveTask();

  // For a blocking node (blocking.cpp).
  /// Throws what a signal handler raises.
  void wait(const Operation& operation);
  /// Sends what is queued, if no thread is about to.
  void flush();

  /// The actors of Python objects, under the lock.
  std::unordered_map<PyObject*, PythonActor*> actors;

 private:
  struct Follower {
    const Operation* operation;
    sem_t woken;
  };

  void lock();
  bool tryLock();
  void unlock();
  void disposeLater(std::shared_ptr<void> handle) { disposed_.push_back(std::move(handle)); }
  Status authorize(py::handle hook, const NewPeer& peer);
  void passOnLogs();

  /// Calls `code(node)` under the lock and without the GIL, unless the node is closed.
  template <class Code>
  void runLoop(Code code) {
    const Lock lock(*this);
    if (closed_) return;
    struct Scope {
      Core& core;
      ~Scope() { core.takeGil(); }
    } const scope{*this};
    releasedGil_ = PyEval_SaveThread();
    code(*node_);
  }

  bool dispatch();
  void askForService();
  [[noreturn]] static void refuseNestedCall();
  void lead(const Operation& operation);
  void follow(const Operation& operation);
  void wakeFollowers(bool toLead);

  static inline uint64_t forksSoFar = 0;
  const uint64_t forks_ = forksSoFar;
  const std::thread::id thread_ = std::this_thread::get_id();
  const py::object loop_;
  const py::object tasks_;
  py::object authorize_;

  std::mutex mutex_;
  std::atomic<int> contenders_ = 0;

  // Under the lock.
  std::unique_ptr<Node> node_;
  PyThreadState* releasedGil_ = nullptr;
  std::vector<std::pair<LogLevel, std::string>> logs_;
  std::atomic<bool> hasLogs_ = false;
  bool anyEnded_ = false;

  // Under the GIL.
  std::thread::id holder_;
  int depth_ = 0;
  bool closed_ = false;
  bool authorizing_ = false;
  std::vector<std::shared_ptr<void>> disposed_;
  bool leading_ = false;
  std::vector<Follower*> followers_;

  // Of the loop's thread, or of whoever closes the node.
  std::deque<py::object> ended_;
  std::deque<std::pair<py::object, py::object>> posted_;
  std::exception_ptr interruption_;
  bool serviceAsked_ = false;
  py::object runner_;
  py::object task_;
  Py_ssize_t taskReferences_ = 0;
};

/// One of a node's handles, in an object that any thread may collect.
template <class T>
class Owned {
 public:
  Owned(std::shared_ptr<Core> core, T handle) : core_(std::move(core)), handle_(std::move(handle)) {}
  Owned(Owned&& other) noexcept : core_(std::move(other.core_)), handle_(std::move(other.handle_)) {}
  ~Owned() {
    if (!core_) return;
    core_->dispose(handle_);
    if (flushes_) core_->flush();
  }

  const std::shared_ptr<Core>& core() const { return core_; }
  /// Under the lock.
  T& operator*() { return *handle_; }
  T* operator->() { return &*handle_; }
  /// Has a blocking node tell its peer as soon as the handle goes.
  void flushAtEnd() { flushes_ = true; }

 private:
  std::shared_ptr<Core> core_;
  std::optional<T> handle_;
  bool flushes_ = false;
};

struct CoreObject : Boxed {
  std::shared_ptr<Core> core;
};

/// What the loop calls.
struct Service : Boxed {
  static PyObject* call(PyObject* self, PyObject* const*, size_t, PyObject*);

  std::shared_ptr<Core> core;
  bool asked;
};

// An errand.PeerIdentity, an errand.Connection, and a dict.
py::object toPython(const PeerIdentity& identity);
py::object toPython(const ConnectionInfo& info);
py::dict toPython(const Metadata& metadata);

}  // namespace errand::python
