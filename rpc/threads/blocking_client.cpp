#include <errand/rpc/blocking_client.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/threads/thread_hub.h>

#include <condition_variable>

namespace errand::detail {

/// Reading a reference through this throws, so that no copy takes one to another thread.
class NoReferences final : public capnp::_::CapTableReader {
  kj::Maybe<kj::Own<capnp::ClientHook>> extractCap(capnp::uint) override {
    throw Exception(
        Error(ErrorCode::InvalidArgument,
              "the results hold a reference, which cannot leave its node's thread; use it in a Task",
              Delivery::Delivered));
  }
};

class ResultsCopy final : public DetachedResults {
 public:
  ResultsCopy(capnp::AnyPointer::Reader results, uint64_t id) : id_(id) {
    using Helpers = capnp::_::PointerHelpers<capnp::AnyPointer>;
    NoReferences none;
    try {
      message_.setRoot(Helpers::get(Helpers::getInternalReader(kj::mv(results)).imbue(&none)));
    } catch (const kj::Exception&) {
      throw Exception(malformedReply());
    }
  }
  ~ResultsCopy() noexcept override {}  // NOLINT(modernize-use-equals-default): a member's may throw.

  capnp::AnyPointer::Reader root() override { return message_.getRoot<capnp::AnyPointer>().asReader(); }
  Field bulk(BulkName name) const override {
    name.requireIn(id_, fields.size());
    if (name.slot != 0) return fields[name.slot - 1];
    if (name.bytes.empty()) return {};
    const auto copy = std::make_shared<const ByteVector>(name.bytes.begin(), name.bytes.end());
    return {copy->size(), SharedBuffer(*copy, copy)};
  }

  std::vector<Field> fields;

 private:
  const uint64_t id_;
  capnp::MallocMessageBuilder message_{128};
};

namespace {

/// Where a caller waits. It is on that caller's stack.
class Outcome {
 public:
  void set(Status status) {
    // Notified under the lock, since this is gone as soon as the caller sees the status.
    const std::lock_guard lock(mutex_);
    status_ = std::move(status);
    ready_.notify_one();
  }
  Status wait() {
    std::unique_lock lock(mutex_);
    ready_.wait(lock, [this] { return status_.has_value(); });
    return *std::move(status_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable ready_;
  std::optional<Status> status_;
};

ThreadHub& hubOf(Node& node) { return threadsOf(coreOf(node)); }

std::shared_ptr<const std::string> checked(std::string_view reference) {
  NodeCore::checkReference(reference).value();
  return std::make_shared<const std::string>(reference);
}

/// Each call has a Reference of its own to the shared channel, so one's failed stream harms no other.
AnyRef refFor(Node& node, const std::string& reference) {
  if (hubOf(node).closed()) raise(CrossThreadQueue::gone());
  AnyRef& kept = hubOf(node).clientRefs()[&reference];
  if (!kept) kept = coreOf(node).connect(reference);
  return RefAccess::make(Rc(new Reference(RefAccess::reference(kept).route())));
}

}  // namespace

Task<std::shared_ptr<DetachedResults>> DetachedResults::of(Rc<Operation> call) {
  ReceivedMessage& results = static_cast<OutgoingCall&>(*call).results();
  auto copy = std::make_shared<ResultsCopy>(results.root(), results.id());
  for (uint32_t slot = 1; const PayloadSource* incoming = results.bulk(slot); ++slot) {
    copy->fields.emplace_back().sizeBytes = incoming->size();
    if (incoming->ended() && incoming->status() && results.prefetched(slot).size() == 0) continue;
    IncomingBulk field = takeResultBulk(*call, {slot, results.id()});
    Result<Buffer> data = co_await field.read();
    if (!data) raise(data.error().withContext("fetching a bulk field").withDelivery(Delivery::Delivered));
    copy->fields.back().data = *std::move(data);
  }
  co_return copy;
}

BlockingCore::BlockingCore(std::string_view reference, const Options& options)
    : reference_(checked(reference)),
      ownNode_(std::make_unique<NodeGroup>(
          1, "", [](NodeGroup::Member) {}, options)),
      poster_(ownNode_->poster(0)) {}

BlockingCore::BlockingCore(std::string_view reference, Poster poster)
    : reference_(checked(reference)), poster_(std::move(poster)) {}

BlockingCore::~BlockingCore() {
  // The text goes along, so that no other client has its address until the entry is gone.
  const auto forget = [reference = reference_](Node& node) {
    hubOf(node).clientRefs().erase(reference.get());
  };
  if (poster_.crossThreadQueue_) (void)poster_.crossThreadQueue_->deliver(forget);
}

NodeGroup& BlockingCore::ownNode() const {
  if (!ownNode_) raiseMisuse("this client uses another's node, whose credentials are set there");
  return *ownNode_;
}

Status BlockingCore::run(const Begin& begin) const {
  if (running.scheduler != nullptr)
    return Error(ErrorCode::Deadlock,
                 "a blocking call would block a node from inside; use a Ref and co_await");
  Outcome outcome;
  const Status posted = poster_.post([&](Node& node) {
    try {
      node.start(begin(refFor(node, *reference_))).then([&outcome](Status status) {
        outcome.set(std::move(status));
      });
    } catch (...) {
      outcome.set(describeException());
    }
  });
  return posted ? outcome.wait() : posted;
}

}  // namespace errand::detail
