#include <errand/transport/sim/queue_pair.h>

#include <algorithm>

namespace errand::detail::sim {
namespace {

uint64_t updated(uint64_t word, const AtomicUpdate& update) {
  const uint64_t mask = update.widthBytes == 8 ? UINT64_MAX : UINT32_MAX;
  switch (update.operation) {
    case AtomicUpdate::Operation::Add:
      return word + update.operand;
    case AtomicUpdate::Operation::And:
      return word & update.operand;
    case AtomicUpdate::Operation::Or:
      return word | update.operand;
    case AtomicUpdate::Operation::Xor:
      return word ^ update.operand;
    case AtomicUpdate::Operation::Swap:
      return update.operand;
    case AtomicUpdate::Operation::CompareSwap:
      break;
  }
  return word == (update.expected & mask) ? update.operand : word;
}

}  // namespace

bool QueuePair::hasRoom() {
  if (working() && joined() && roomNow() && !findsNoRoom()) return true;
  sinkWantsRoom_ = true;
  return false;
}

uint64_t QueuePair::begin(Completion& completion) {
  underWay_[++lastNumber_] = &completion;
  return lastNumber_;
}

void QueuePair::finish(uint64_t operation, Status status) {
  finished_.push_back({underWay_.extract(operation).mapped(), std::move(status)});
  notify();
}

void QueuePair::sendFrame(FrameTag tag, ByteVector head, Bytes body, Completion* completion) {
  ++unconsumedFrames_;
  charge(kSending, head.size() + body.size());
  const uint64_t operation = completion != nullptr ? begin(*completion) : 0;
  send<QueuePair>(
      [self = share(*this), tag, frame = std::move(head), body, operation](QueuePair& peer) mutable {
        if (operation != 0) {
          // Its memory is the owner's again, and no later frame may pass this one.
          if (!self->working()) return peer.breakOff("the peer's queue pair is gone");
          frame.insert(frame.end(), body.begin(), body.end());
          peer.send<QueuePair>([operation](QueuePair& sender) { sender.finish(operation, {}); }, true);
        }
        peer.note("gets a frame on queue pair", frame);
        peer.arrived_.push_back({tag, std::move(frame)});
        peer.notify();
      });
}

uint64_t QueuePair::expose(Region region) {
  regions_[++lastNumber_] = region;
  return lastNumber_;
}

void QueuePair::access(Lane lane, uint64_t token, uint64_t offset, size_t sizeBytes, Completion& completion,
                       Access act) {
  const auto arrive = [self = share(*this), lane, token, offset, sizeBytes, operation = begin(completion),
                       act = std::move(act)](QueuePair& peer) {
    if (!self->working()) return peer.breakOff("the peer's queue pair is gone");
    const auto found = peer.regions_.find(token);
    if (found == peer.regions_.end()) return peer.fail("an access to memory that is no longer exposed");
    const auto [bytes, rights] = found->second;
    constexpr Rights kNeeded[kLanes] = {kMayRead, kMayWrite, kMayUpdateAtomically};
    Status status;
    if ((rights & kNeeded[lane]) == 0) {
      status = Error(ErrorCode::PermissionDenied, "the region's rights do not allow it");
    } else if (offset > bytes.size() || sizeBytes > bytes.size() - offset) {
      status = Error(ErrorCode::InvalidArgument, "it lies outside the region");
    } else if (lane == kAtomics && reinterpret_cast<uintptr_t>(bytes.data() + offset) % sizeBytes != 0) {
      status = Error(ErrorCode::InvalidArgument, "the word is misaligned");
    }
    const MutableBytes touched = status ? bytes.subspan(offset, sizeBytes) : MutableBytes();
    Action land = status ? act(touched) : nullptr;
    peer.note(lane == kReads ? "is read through queue pair" : "is written through queue pair", touched);
    peer.send<QueuePair>(
        [operation, status, land = std::move(land)](QueuePair& asker) {
          if (land) land();
          asker.finish(operation, status);
        },
        true);
  };
  // Each kind keeps its own order. Frames, and the other kinds, may pass it.
  laneFreeAt_[lane] =
      std::max(laneFreeAt_[lane], process().now() + world().someTime(world().options().latency));
  world().at(laneFreeAt_[lane], [self = share(*this), arrive] { self->send<QueuePair>(arrive); });
}

void QueuePair::read(uint64_t token, uint64_t offset, MutableBytes into, Completion& completion) {
  access(kReads, token, offset, into.size(), completion, [into](MutableBytes memory) -> Action {
    return [into, copy = ByteVector(memory.begin(), memory.end())] { copyBytes(into.data(), copy); };
  });
}

void QueuePair::write(uint64_t token, uint64_t offset, Bytes from, Completion& completion) {
  access(kWrites, token, offset, from.size(), completion, [from](MutableBytes memory) -> Action {
    copyBytes(memory.data(), from);
    return nullptr;
  });
}

void QueuePair::atomic(uint64_t token, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
                       Completion& completion) {
  access(kAtomics, token, offset, update.widthBytes, completion,
         [update, &previous](MutableBytes memory) -> Action {
           uint64_t word = 0;
           std::memcpy(&word, memory.data(), memory.size());
           const uint64_t result = updated(word, update);
           std::memcpy(memory.data(), &result, memory.size());
           return [word, &previous] { previous = word; };
         });
}

void QueuePair::fence() {
  const TimePoint latest = *std::max_element(std::begin(laneFreeAt_), std::end(laneFreeAt_));
  std::fill(std::begin(laneFreeAt_), std::end(laneFreeAt_), latest);
}

void QueuePair::fail(std::string_view why) {
  if (!working()) return;
  breakPeerOff(why);
  breakOff(why);
}

void QueuePair::abandon(Completion& completion) {
  std::erase_if(finished_, [&](const Finished& finished) { return finished.completion == &completion; });
  if (std::erase_if(underWay_, [&](const auto& entry) { return entry.second == &completion; }) > 0)
    fail("memory was taken back while the NIC was using it");
}

void QueuePair::close() {
  if (working()) note("closes queue pair");
  closed_ = true;
  arrived_.clear();
  finished_.clear();
}

bool QueuePair::ready() const {
  if (closed_ || failureTold_) return false;
  return (!arrived_.empty() && !paused(kReading)) || !finished_.empty() || !status_ ||
         (sinkWantsRoom_ && joined() && roomNow());
}

void QueuePair::deliverFrames(bool all) {
  size_t count = 0;
  for (; !arrived_.empty() && (all || !paused(kReading)); ++count) {
    const Frame frame = std::move(arrived_.front());
    arrived_.pop_front();
    charge(kReading, frame.bytes.size());
    (*sink)->onFrame(frame.tag, frame.bytes);
  }
  if (count == 0) return;
  send<QueuePair>(
      [count](QueuePair& sender) {
        sender.unconsumedFrames_ -= count;
        sender.notify();
      },
      true);
}

void QueuePair::dispatch() {
  // Sends and receives complete on different queues, so either may be seen first.
  if (world().below(2) == 0) deliverFrames(false);
  while (!finished_.empty()) {
    const Finished finished = std::move(finished_.front());
    finished_.pop_front();
    finished.completion->onComplete(finished.status);
  }
  deliverFrames(!status_);
  if (working() && roomNow() && std::exchange(sinkWantsRoom_, false)) (*sink)->onRoom();
  if (!closed_ && !status_ && !std::exchange(failureTold_, true)) (*sink)->onLinkFailed(status_.error());
}

}  // namespace errand::detail::sim
