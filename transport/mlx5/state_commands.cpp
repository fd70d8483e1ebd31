#include <errand/transport/mlx5/state_commands.h>

#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/verbs_queues.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <bit>

namespace errand::detail::mlx5 {
namespace {

// Where the queue pair's context is in a command, and its address path in that.
constexpr uint32_t kContext = 0xc0;
constexpr uint32_t kPath = 0xc0;
constexpr Field kPort{0x128, 8};
constexpr Field kMayBeRead{0x490};
constexpr Field kMayBeWritten{0x491};
constexpr Field kTakesAtomics{0x492};

Command commandFor(ibv_qp_state state) {
  switch (state) {
    case IBV_QPS_INIT:
      return {0x502, 0x880};
    case IBV_QPS_RTR:
      return {0x503, 0x880};
    case IBV_QPS_RTS:
      return {0x504, 0x880};
    case IBV_QPS_RESET:
      return {0x50a, 0x80};
    default:
      return {0x507, 0x80};
  }
}

uint64_t logOfDepth(uint8_t depth) { return std::countr_zero(std::bit_ceil(depth)); }

}  // namespace

Status StateCommands::apply(const ibv_qp_attr& attributes, std::string_view action, const Execute& execute) {
  Command command = commandFor(attributes.qp_state);
  command.fields().set(Command::kNumber, layout_.qpNumber);
  const Fields context = command.fields().at(kContext);
  context.set({0x13, 2}, 3);  // pm_state: migrated, as there is no other path.
  if (attributes.qp_state == IBV_QPS_INIT) {
    rights_ = attributes.qp_access_flags;
    context.at(kPath).set({0x10, 16}, attributes.pkey_index);
    context.at(kPath).set(kPort, attributes.port_num);
  } else if (attributes.qp_state == IBV_QPS_RTR) {
    if (Status status = describeReceiving(command.fields(), attributes); !status)
      return status.error().withContext(action);
  } else if (attributes.qp_state == IBV_QPS_RTS) {
    describeSending(context, attributes);
  }
  if (const int error = execute(command)) return command.refusal(action, error);
  if (attributes.qp_state == IBV_QPS_RESET && layout_.record != nullptr) *layout_.record = 0;
  if (attributes.qp_state == IBV_QPS_RTS && path_.plan().tunes(role_))
    ++path_.context().loop().counters().mlx5TunedQueuePairs;
  return {};
}

Status StateCommands::describeReceiving(Fields command, const ibv_qp_attr& attributes) const {
  // In the mask of optional parameters.
  constexpr uint64_t kSetsReads = 1 << 1;
  constexpr uint64_t kSetsAtomics = 1 << 2;
  constexpr uint64_t kSetsWrites = 1 << 3;
  const bool initiator = role_ == Qp::Role::Initiator;
  const Fields context = command.at(kContext);
  const Fields path = context.at(kPath);
  command.set({0x80, 32}, initiator ? kSetsAtomics : kSetsReads | kSetsAtomics | kSetsWrites);
  context.set({0x40, 3}, attributes.path_mtu);
  context.set({0x43, 5}, path_.plan().capabilities.logMaxMessageBytes);
  if (initiator ? path_.atomics().updates != 0 : (rights_ & IBV_ACCESS_REMOTE_ATOMIC) != 0) {
    context.set({0x48c, 4}, kAtomicModeUpTo8Bytes);
    context.set(kTakesAtomics, 1);
  }
  // On Ethernet the service level is the priority.
  path.set(fabric_ == Fabric::InfiniBand ? Field{0x124, 4} : Field{0x121, 3}, attributes.ah_attr.sl);
  if (initiator) return {};

  context.set({0xa8, 24}, attributes.dest_qp_num);
  context.set({0x488, 3}, logOfDepth(attributes.max_dest_rd_atomic));
  context.set(kMayBeRead, (rights_ & IBV_ACCESS_REMOTE_READ) != 0 ? 1 : 0);
  context.set(kMayBeWritten, (rights_ & IBV_ACCESS_REMOTE_WRITE) != 0 ? 1 : 0);
  context.set({0x4a3, 5}, attributes.min_rnr_timer);
  context.set({0x4a8, 24}, attributes.rq_psn);
  return describePeer(path, attributes.ah_attr);
}

Status StateCommands::describePeer(Fields path, const ibv_ah_attr& peer) const {
  path.set(kPort, peer.port_num);
  if (peer.is_global != 0) {
    path.set({0x48, 8}, peer.grh.sgid_index);
    path.set({0x58, 8}, peer.grh.hop_limit);
    path.set({0x64, 8}, peer.grh.traffic_class);
    path.set(0x80, bytesOf(peer.grh.dgid.raw));
  }
  if (fabric_ == Fabric::InfiniBand) {
    path.set({0x28}, peer.is_global);
    path.set({0x30, 16}, peer.dlid);
    return {};
  }
  const auto resolved = addressVectorFor(path_.context().memory().get(), peer, 0, 0);
  if (!resolved) return resolved.error();
  path.set(0x130, bytesOf(resolved->rmac));
  if (fabric_ == Fabric::RoceV2) {
    path.set({0x10a, 6}, peer.grh.traffic_class >> 2);  // dscp
    path.set({0x110, 16}, be16toh(resolved->rlid));     // udp_sport, which libmlx5 has drawn at random.
  }
  return {};
}

void StateCommands::describeSending(Fields context, const ibv_qp_attr& attributes) const {
  const Options& options = path_.options();
  const bool tuned = path_.plan().tunes(role_);
  const uint64_t backoff = tuned ? options.mlx5RetryBackoff : 1;
  context.at(kPath).set({0x40, 5}, backoff > 1 ? ackTimeoutFor(options, backoff) : attributes.timeout);
  context.at(kPath).set({0x50, 4}, std::countr_zero(backoff));  // log_rtm
  context.set({0x380, 4},
              std::countr_zero(tuned ? options.mlx5PacketsPerAck : QueuePlan::kVerbsPacketsPerAck));
  context.set({0x388, 3}, logOfDepth(attributes.max_rd_atomic));
  context.set({0x38d, 3}, attributes.retry_cnt);
  context.set({0x390, 3}, attributes.rnr_retry);
  context.set({0x3c8, 24}, attributes.sq_psn);
}

}  // namespace errand::detail::mlx5
