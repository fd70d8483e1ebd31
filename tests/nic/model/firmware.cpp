#include "firmware.h"

#include <bit>

#include "capabilities.h"
#include "queue_pair.h"
#include "report.h"
#include "settings.h"

namespace nic {
namespace {

// Commands are big-endian bit strings, whose fields are counted from the first byte's top bit.
struct Field {
  uint32_t offset;
  uint32_t bits = 1;
};

uint32_t get(Bytes from, Field field) {
  require((field.offset + field.bits + 7) / 8 <= from.size(), EINVAL, "the firmware command is too short");
  uint32_t value = 0;
  for (uint32_t bit = field.offset; bit < field.offset + field.bits; ++bit) {
    value = value << 1 | ((from[bit / 8] >> (7 - bit % 8)) & 1);
  }
  return value;
}

// A short reply gets the fields that fit.
void put(std::span<uint8_t> to, Field field, uint64_t value) {
  for (uint32_t bit = field.offset + field.bits; bit-- > field.offset; value >>= 1) {
    if (bit / 8 < to.size()) to[bit / 8] |= (value & 1) << (7 - bit % 8);
  }
}

constexpr Field kOpcode{0, 16};
constexpr size_t kHeaderBytes = 16;

enum Opcode : uint32_t {
  kQueryCapabilities = 0x100,
  kCreateKey = 0x200,
  kToInit = 0x502,
  kToRtr = 0x503,
  kToRts = 0x504,
  kToError = 0x507,
  kToReset = 0x50a,
};

void describeGeneral(std::span<uint8_t> to, const Settings& settings) {
  uint64_t logFetches = std::countr_zero(kMaxFetches);
  put(to, {0x12a, 6}, logFetches);                                        // log_max_ra_req_dc
  put(to, {0x13a, 6}, logFetches);                                        // log_max_ra_res_dc
  put(to, {0x1b8, 8}, 1);                                                 // num_ports
  put(to, {0x1c3, 5}, std::bit_width(settings.maxMessageBytes | 1) - 1);  // log_max_msg
  put(to, {0x1fc, 4}, 1);                                                 // cqe_version
  put(to, {0x200}, 1);                                                    // compact_address_vector
  put(to, {0x208}, 1);                                                    // umr_modify_atomic_disabled
  put(to, {0x21a}, settings.dc);                                          // dct
  put(to, {0x21e}, settings.atomics);                                     // atomic
  put(to, {0x23f}, 1);                                                    // rc
  if (settings.tagMatching == 0) return;
  put(to, {0x5f0}, 1);                                    // tag_matching
  put(to, {0x5f1}, settings.rendezvousOffload);           // rndv_offload_rc
  put(to, {0x5f3, 5}, std::bit_width(settings.maxTags));  // log_tag_matching_list_sz
}

void describeAtomics(std::span<uint8_t> to, const Settings& settings) {
  if (settings.atomics == 0) return;
  bool masked = settings.maskedAtomics != 0;
  uint64_t hostOrder = settings.bigEndianAtomics == 0 ? 1 : 0;
  uint64_t sizes = masked ? 4 | 8 : 8;
  put(to, {0x40, 2}, hostOrder);            // atomic_req_8B_endianness_mode
  put(to, {0x46}, hostOrder);               // supported_atomic_req_8B_endianness_mode_1
  put(to, {0x90, 16}, masked ? 0xf : 0x3);  // atomic_operations: swap and add, and then their masked forms
  put(to, {0xb0, 16}, sizes);               // atomic_size_qp
  put(to, {0xd0, 16}, settings.dc != 0 ? sizes : 0);  // atomic_size_dc
}

void readReceiving(Bytes context, bool roce, ib_uverbs_modify_qp& to) {
  constexpr size_t kGidByte = 0x140 / 8;
  to.attr_mask |= IBV_QP_AV | IBV_QP_MIN_RNR_TIMER | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_ACCESS_FLAGS;
  to.dest_qp_num = get(context, {0xa8, 24});
  to.dest.is_global = roce || get(context, {0xe8}) != 0;
  to.dest.dlid = get(context, {0xf0, 16});
  to.dest.sgid_index = get(context, {0x108, 8});
  to.dest.port_num = get(context, {0x1e8, 8});
  std::memcpy(to.dest.dgid, &context[kGidByte], sizeof(to.dest.dgid));
  to.max_dest_rd_atomic = 1 << get(context, {0x488, 3});
  to.min_rnr_timer = get(context, {0x4a3, 5});
  to.rq_psn = get(context, {0x4a8, 24});
}

void readSending(Bytes context, ib_uverbs_modify_qp& to) {
  to.attr_mask |=
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
  to.timeout = get(context, {0x100, 5});
  to.max_rd_atomic = 1 << get(context, {0x388, 3});
  to.retry_cnt = get(context, {0x38d, 3});
  to.rnr_retry = get(context, {0x390, 3});
  to.sq_psn = get(context, {0x3c8, 24});
}

uint32_t rightsIn(Bytes context) {
  return get(context, {0x490}) * IBV_ACCESS_REMOTE_READ | get(context, {0x491}) * IBV_ACCESS_REMOTE_WRITE |
         get(context, {0x492}) * IBV_ACCESS_REMOTE_ATOMIC;
}

}  // namespace

void answerQuery(Bytes in, std::span<uint8_t> out, const Settings& settings) {
  constexpr uint32_t kGeneral = 0;
  constexpr uint32_t kAtomic = 3;
  require(in.size() >= kHeaderBytes && out.size() >= kHeaderBytes, EINVAL,
          "the firmware command has no header");
  require(get(in, kOpcode) == kQueryCapabilities, EINVAL, "the firmware command is not modelled");
  uint32_t kind = get(in, {0x30, 15});  // The bit after these asks for current or maximal values.
  if (kind == kGeneral) describeGeneral(out.subspan(kHeaderBytes), settings);
  if (kind == kAtomic) describeAtomics(out.subspan(kHeaderBytes), settings);
}

IndirectKeyRequest readCreateKey(Bytes in) {
  constexpr uint32_t kContext = 0x80;
  constexpr uint32_t kListOfRanges = 2;
  require(get(in, kOpcode) == kCreateKey && get(in, {kContext + 0x1}) != 0 &&
              get(in, {kContext + 0x16, 2}) == kListOfRanges,
          EPROTONOSUPPORT, "the object is not modelled");
  return {get(in, {kContext + 0x68, 24}), get(in, {kContext + 0x1a0, 32})};
}

void answerCreate(std::span<uint8_t> out, uint32_t number) { put(out, {0x48, 24}, number); }

void changeState(Bytes in, QueuePair& qp, bool roce) {
  constexpr size_t kContextByte = 0xc0 / 8;
  require(get(in, {0x48, 24}) == qp.number(), EINVAL, "the firmware command names another queue pair");
  uint32_t opcode = get(in, kOpcode);
  Bytes context = in.subspan(std::min(kContextByte, in.size()));
  ib_uverbs_modify_qp command{};
  command.attr_mask = IBV_QP_STATE;
  if (opcode == kToInit) {
    command.qp_state = IBV_QPS_INIT;
    command.attr_mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (qp.dc() ? 0 : IBV_QP_ACCESS_FLAGS);
    command.pkey_index = get(context, {0xd0, 16});
    command.port_num = get(context, {0x1e8, 8});
    command.qp_access_flags = rightsIn(context);
  } else if (opcode == kToRtr) {
    command.qp_state = IBV_QPS_RTR;
    command.attr_mask |= IBV_QP_PATH_MTU;
    command.path_mtu = get(context, {0x40, 3});
    command.qp_access_flags = rightsIn(context);
    if (!qp.dc()) readReceiving(context, roce, command);
  } else if (opcode == kToRts) {
    command.qp_state = IBV_QPS_RTS;
    readSending(context, command);
  } else {
    require(opcode == kToError || opcode == kToReset, EINVAL, "the firmware command is not modelled");
    command.qp_state = opcode == kToError ? IBV_QPS_ERR : IBV_QPS_RESET;
  }
  qp.modify(command);
}

}  // namespace nic
