#include <errand/transport/mlx5/tag_commands.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <functional>

namespace errand::detail::mlx5 {
namespace {

constexpr uint8_t kAppendCommand = 0x10;
constexpr uint8_t kRemoveCommand = 0x20;
constexpr uint8_t kCarriesCount = 0x40;
constexpr uint8_t kWantsCqe = 0x80;

}  // namespace

Status TagCommands::open(const Route& route, uint32_t depth) {
  // Each command is one block.
  const uint32_t blocks = depth + kMaxWqeBlocks;
  auto pair = path_.queues().createQp(Qp::Role::TagCommands, route, blocks, nullptr);
  if (!pair) return pair.error().withContext("for the tag list");
  Qp& made = **pair;
  queue_.open(made.layout(), blocks, path_.doorbells());
  Status status = connectToItself(made.number(), route, path_.options(), std::bind_front(&Qp::modify, &made));
  if (status) pair_ = *std::move(pair);
  return status;
}

void TagCommands::append(uint16_t entry, uint16_t nextEntry, uint64_t tag, const Segment& into,
                         uint16_t handled) {
  mlx5_wqe_tm_seg command{};
  command.opcode = kAppendCommand;
  command.index = htobe16(nextEntry);
  command.append_tag = htobe64(tag);
  command.append_mask = UINT64_MAX;
  post(entry, command, handled, &into);
}

void TagCommands::remove(uint16_t entry, uint16_t handled) {
  mlx5_wqe_tm_seg command{};
  command.opcode = kRemoveCommand;
  command.index = htobe16(entry);
  post(entry, command, handled);
}

void TagCommands::synchronise(uint16_t entry, uint16_t handled) { post(entry, {}, handled); }

void TagCommands::post(uint16_t entry, mlx5_wqe_tm_seg command, uint16_t handled, const Segment* into) {
  command.flags = kCarriesCount | kWantsCqe;
  command.sw_cnt = htobe16(handled);
  WqeCopy wqe{};
  ByteWriter out(wqe.bytes + sizeof(mlx5_wqe_ctrl_seg));
  out.write(command);
  if (into != nullptr) {
    out.write(mlx5_wqe_data_seg{htobe32(into->sizeBytes), htobe32(into->localKey),
                                htobe64(reinterpret_cast<uintptr_t>(into->data))});
  }
  WqeWriter::place(wqe.bytes, 0, 0, MLX5_OPCODE_TAG_MATCHING, (out.at() - wqe.bytes) / kUnitBytes);
  queue_.add(wqe, entry);
  queue_.ring(1);
  ++outstanding_;
  path_.context().onPosted(1);
}

uint16_t TagCommands::retire() {
  --outstanding_;
  return queue_.retireThrough(queue_.oldest());
}

}  // namespace errand::detail::mlx5
