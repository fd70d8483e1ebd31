#include <errand/rpc/node_group.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/threads/group_member.h>
#include <errand/rpc/threads/thread_hub.h>
#include <errand/transport/base/text.h>

#include <condition_variable>
#include <thread>

namespace errand {
namespace detail {
namespace {

constexpr size_t kMaxMembers = 1024;

}  // namespace

/// The threads of a NodeGroup, and the steps that they take together.
class Group : Immovable {
 public:
  using SetUp = std::function<void(NodeGroup::Member)>;

  explicit Group(size_t size) : seats_(size) {
    for (Seat& seat : seats_) seat.credentials = &credentials_;
  }
  ~Group() { stop(); }

  void start(std::string_view address, const SetUp& setUp, const Options& options);
  std::span<const Seat> seats() const { return seats_; }
  const std::string& address() const { return addressText_; }
  GroupCredentials& credentials() { return credentials_; }
  Status drain(Duration timeout);
  void stop();

 private:
  void live(size_t index, std::string_view address, const SetUp& setUp, const Options& options);
  void drainMember(NodeCore& node, Duration timeout);
  void requireOutsider() const;
  void fail();
  /// Changes what the threads share, and tells whoever waits.
  template <class Change>
  void announce(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }
  /// False if a member has failed instead.
  bool awaitAll(const size_t& count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return count == seats_.size() || failure_; });
    return !failure_;
  }

  GroupCredentials credentials_;
  std::vector<Seat> seats_;
  std::optional<Address> address_;
  std::string addressText_;
  std::atomic<bool> stopping_{false};
  std::atomic<size_t> quiet_{0};  // Members that have had no call under way, at some moment of their drain.

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t seated_ = 0;
  size_t setUp_ = 0;
  size_t drained_ = 0;
  bool draining_ = false;
  Status drainOutcome_;
  std::exception_ptr failure_;
  std::vector<std::thread::id> threadIds_;

  std::mutex joining_;
  std::vector<std::thread> threads_;
};

void Group::start(std::string_view address, const SetUp& setUp, const Options& options) {
  try {
    for (size_t i = 0; i < seats_.size(); ++i) {
      threads_.emplace_back([&, this, address, i] {
        live(i, address, setUp, options);
        // A later thread may get the same id.
        announce([this] { std::erase(threadIds_, std::this_thread::get_id()); });
      });
    }
  } catch (...) {
    fail();
  }
  if (awaitAll(setUp_)) return;
  stop();
  std::rethrow_exception(failure_);
}

void Group::fail() {
  announce([this] { failure_ = failure_ ? failure_ : std::current_exception(); });
}

// The arguments last only until the member is set up.
void Group::live(size_t index, std::string_view address, const SetUp& setUp, const Options& options) {
  // It outlasts the handler below, so that what its end does to the others is not taken for the cause.
  std::optional<Node> node;
  try {
    NodeCore& core = coreOf(node.emplace(options));
    std::unique_lock lock(mutex_);
    threadIds_.push_back(std::this_thread::get_id());
    core.peers().join(std::make_unique<GroupMember>(core, seats_, index));
    GroupMember& member = *groupMemberOf(core);
    lock.unlock();
    if (index == 0 && !address.empty()) {
      address_ = member.listen(address).value();
      addressText_ = address_->toString();
    }
    announce([this] { ++seated_; });
    if (!awaitAll(seated_)) return;

    if (address_) core.noteListening(*address_);
    setUp(NodeGroup::Member(member));
    announce([this] { ++setUp_; });
    while (!stopping_) node->run();
  } catch (...) {
    fail();
  }
}

void Group::requireOutsider() const {
  if (std::count(threadIds_.begin(), threadIds_.end(), std::this_thread::get_id()) != 0)
    raiseMisuse("a group cannot be drained or stopped from one of its own threads");
}

Status Group::drain(Duration timeout) {
  std::unique_lock lock(mutex_);
  requireOutsider();
  if (!std::exchange(draining_, true)) {
    for (const Seat& seat : seats_) {
      if (!seat.queue->deliver([this, timeout](Node& node) { drainMember(coreOf(node), timeout); }))
        ++drained_;
    }
  }
  lock.unlock();
  awaitAll(drained_);
  stop();
  if (!failure_) return drainOutcome_;
  try {
    std::rethrow_exception(failure_);
  } catch (...) {
    return describeException().withContext("a member had failed");
  }
}

// A member that is quiet has no more calls from outside, but must serve the others until they are quiet too.
void Group::drainMember(NodeCore& node, Duration timeout) {
  groupMemberOf(node)->stopListening();
  const auto quiet = std::make_shared<bool>(false);
  node.drain().setGate([this, quiet] {
    if (!std::exchange(*quiet, true) && ++quiet_ == seats_.size()) {
      for (const Seat& seat : seats_)
        (void)seat.queue->deliver([](Node& other) { coreOf(other).checkDrain(); });
    }
    return quiet_ == seats_.size();
  });
  node.drain().start(timeout).then([this, quiet, index = groupMemberOf(node)->index()](const Status& status) {
    announce([&] {
      // The member that held the others up has the most to say.
      if (!status && (drainOutcome_ || !*quiet))
        drainOutcome_ = status.error().withContext(concat("member ", index));
      ++drained_;
    });
  });
}

void Group::stop() {
  {
    const std::lock_guard lock(mutex_);
    requireOutsider();
    stopping_ = true;
    for (const Seat& seat : seats_) {
      if (seat.queue) (void)seat.queue->deliver([](Node& node) { node.stop(); });
    }
  }
  const std::lock_guard lock(joining_);
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

}  // namespace detail

using namespace detail;

namespace {

size_t checkedSize(size_t size) {
  if (size >= 1 && size <= kMaxMembers) return size;
  throw Exception(ErrorCode::InvalidArgument,
                  concat("a group has 1 to ", kMaxMembers, " members, not ", size));
}

const Seat& seatAt(std::span<const Seat> seats, size_t index) {
  if (index < seats.size()) return seats[index];
  throw Exception(ErrorCode::InvalidArgument, concat("a group of ", seats.size(), " has no member ", index));
}

}  // namespace

NodeGroup::NodeGroup(size_t size, std::string_view address, const std::function<void(Member)>& setUp,
                     const Options& options)
    : group_(std::make_unique<Group>(checkedSize(size))) {
  group_->start(address, setUp, options);
}

NodeGroup::~NodeGroup() = default;

size_t NodeGroup::size() const { return group_->seats().size(); }
const std::string& NodeGroup::address() const { return group_->address(); }
Poster NodeGroup::poster(size_t index) const { return Poster(seatAt(group_->seats(), index).queue); }
Credentials NodeGroup::credentials() const { return group_->credentials().current().credentials; }
Status NodeGroup::setCredentials(const Credentials& credentials) {
  return group_->credentials().replace(&credentials, group_->seats());
}
Status NodeGroup::drain(SaturatingDuration timeout) { return group_->drain(timeout); }
void NodeGroup::stop() { group_->stop(); }

Node& NodeGroup::Member::node() const { return member_->node().facade(); }
size_t NodeGroup::Member::index() const { return member_->index(); }
size_t NodeGroup::Member::groupSize() const { return member_->seats().size(); }

AnyRef NodeGroup::Member::connectAny(size_t index, std::string_view name) const {
  Target::checkName(name).value();
  return RefAccess::make(member_->node().peers().referenceTo(
      {.name = std::string(name), .incarnation = seatAt(member_->seats(), index).facts.incarnation}));
}

}  // namespace errand
