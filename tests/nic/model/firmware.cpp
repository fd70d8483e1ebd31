#include "firmware.h"

#include <bit>

#include "capabilities.h"
#include "context.h"
#include "fields.h"
#include "port.h"
#include "queue_pair.h"
#include "report.h"
#include "settings.h"

namespace nic {
namespace {

constexpr size_t kHeaderBytes = 16;
constexpr uint32_t kQpContext = 0xc0;

// 0 is only a free-running clock, and 1 only a real-time one.
uint64_t clocksOf(const Settings& settings) { return settings.freeRunningClock != 0 ? 0 : 1; }

void describeGeneral(std::span<uint8_t> to, const Settings& settings, bool roce) {
  uint64_t logFetches = std::countr_zero(kMaxFetches);
  put(to, {0x12a, 6}, logFetches);                                        // log_max_ra_req_dc
  put(to, {0x13a, 6}, logFetches);                                        // log_max_ra_res_dc
  put(to, {0x1b8, 8}, 1);                                                 // num_ports
  put(to, {0x1c3, 5}, std::bit_width(settings.maxMessageBytes | 1) - 1);  // log_max_msg
  put(to, {0x1fc, 4}, 1);                                                 // cqe_version
  put(to, {0x200}, 1);                                                    // compact_address_vector
  put(to, {0x208}, 1);                                                    // umr_modify_atomic_disabled
  put(to, {0x21a}, settings.dc);                                          // dct
  put(to, {0x21d}, roce ? 1 : 0);                                         // roce
  put(to, {0x21e}, settings.atomics);                                     // atomic
  put(to, {0x23f}, 1);                                                    // rc
  bool blueFlame = settings.registers != Settings::kNone;
  put(to, {0x260}, blueFlame ? 1 : 0);                                                  // bf
  put(to, {0x26b, 5}, blueFlame ? std::countr_zero(2 * SendRegister::kHalfBytes) : 0);  // log_bf_reg_size
  put(to, {0x383, 5}, settings.sharedQueues != 0 ? 23 : 0);                             // log_max_rmp
  put(to, {0x3db, 5}, std::countr_zero(kMaxQueueEntries));                              // log_max_wq_sz
  put(to, {0x440, 2}, roce ? 0 : clocksOf(settings));                                   // sq_ts_format
  if (settings.tagMatching == 0) return;
  put(to, {0x225}, settings.multiPacket);                 // ib_striding_wq_cq_first_indication
  put(to, {0x3a0}, settings.multiPacket);                 // ext_stride_num_range
  put(to, {0x5f2}, settings.matchesOnDc() ? 1 : 0);       // rndv_offload_dc
  put(to, {0x5fb, 5}, 23);                                // log_max_xrq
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
  to.dest.traffic_class = roce ? get(context, {0x1ca, 6}) << 2 : get(context, {0x124, 8});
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

// `bits` are those for reads, writes and atomics.
uint32_t rightsIn(uint64_t bits) {
  return (bits >> 2 & 1) * IBV_ACCESS_REMOTE_READ | (bits >> 1 & 1) * IBV_ACCESS_REMOTE_WRITE |
         (bits & 1) * IBV_ACCESS_REMOTE_ATOMIC;
}

// After the first state change, a right changes only if the mask of optional parameters names it.
uint32_t rightsAtRtr(Bytes in, uint32_t before) {
  uint64_t mask = get(in, {0x80, 32});
  uint32_t named = rightsIn((mask >> 1 & 1) << 2 | (mask >> 3 & 1) << 1 | (mask >> 2 & 1));
  return (before & ~named) | (rightsIn(get(in, {kQpContext + 0x490, 3})) & named);
}

void checkAtomicMode(uint32_t rights, uint64_t mode) {
  require((rights & IBV_ACCESS_REMOTE_ATOMIC) == 0 || mode != 0, EINVAL, "atomics need an atomic_mode");
}

// The kernel fills these in for verbs, and not for DEVX.
void checkRoceAddress(Bytes context, const Port& port, const ib_uverbs_qp_dest& address) {
  constexpr uint64_t kFirstSourcePort = 0xc000;
  port.checkSource(address.port_num, true, address.sgid_index);
  require(std::ranges::equal(part(context, 0x1f0).first(6), port.resolve(address.sgid_index, address.dgid)),
          EINVAL, "rmac is not the MAC address of that GID");
  require(!port.isRoceV2(address.sgid_index) || get(context, {0x1d0, 16}) >= kFirstSourcePort, EINVAL,
          "udp_sport is below 0xc000");
}

}  // namespace

void answerQuery(Bytes in, std::span<uint8_t> out, const Settings& settings, bool roce) {
  constexpr uint32_t kGeneral = 0;
  constexpr uint32_t kAtomic = 3;
  constexpr uint32_t kRoce = 4;
  require(in.size() >= kHeaderBytes && out.size() >= kHeaderBytes, EINVAL,
          "the firmware command has no header");
  require(get(in, kOpcode) == kQueryCapabilities, EINVAL, "the firmware command is not modelled");
  uint32_t kind = get(in, {0x30, 15});  // The bit after these asks for current or maximal values.
  if (kind == kGeneral) describeGeneral(out.subspan(kHeaderBytes), settings, roce);
  if (kind == kRoce && roce) put(out.subspan(kHeaderBytes), {0x1e, 2}, clocksOf(settings));  // qp_ts_format
  if (kind == kAtomic) describeAtomics(out.subspan(kHeaderBytes), settings);
}

IndirectKeyRequest readCreateKey(Bytes in) {
  constexpr uint32_t kContext = 0x80;
  constexpr uint32_t kListOfRanges = 2;
  require(get(in, kOpcode) == kCreateKey && get(in, {kContext + 0x1}) != 0 &&
              get(in, {kContext + 0x16, 2}) == kListOfRanges,
          EPROTONOSUPPORT, "the object is not modelled");
  return {static_cast<uint32_t>(get(in, {kContext + 0x68, 24})),
          static_cast<uint32_t>(get(in, {kContext + 0x1a0, 32}))};
}

void answerCreate(std::span<uint8_t> out, uint32_t number) { put(out, kObjectNumber, number); }

void changeState(Bytes in, QueuePair& qp) {
  require(get(in, kObjectNumber) == qp.number(), EINVAL, "the firmware command names another queue pair");
  const Port& port = qp.context().port();
  uint32_t opcode = get(in, kOpcode);
  Bytes context = part(in, kQpContext);
  ib_uverbs_modify_qp command{};
  command.attr_mask = IBV_QP_STATE;
  if (opcode == kToInit) {
    command.qp_state = IBV_QPS_INIT;
    command.attr_mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (qp.dc() ? 0 : IBV_QP_ACCESS_FLAGS);
    command.pkey_index = get(context, {0xd0, 16});
    command.port_num = get(context, {0x1e8, 8});
    command.qp_access_flags = rightsIn(get(context, {0x490, 3}));
    require(qp.state() == IBV_QPS_RESET, EINVAL, "no such state change");
  } else if (opcode == kToRtr) {
    command.qp_state = IBV_QPS_RTR;
    command.attr_mask |= IBV_QP_PATH_MTU;
    command.path_mtu = get(context, {0x40, 3});
    command.qp_access_flags = rightsAtRtr(in, qp.attributes().qp_access_flags);
    checkAtomicMode(command.qp_access_flags, get(context, {0x48c, 4}));
    uint64_t logMessageBytes = get(context, {0x43, 5});
    require(logMessageBytes != 0 && logMessageBytes < std::bit_width(qp.context().settings().maxMessageBytes),
            EINVAL, "bad log_msg_max");
    if (!qp.dc()) readReceiving(context, port.roce(), command);
    if (!qp.dc() && port.roce()) checkRoceAddress(context, port, command.dest);
  } else if (opcode == kToRts) {
    command.qp_state = IBV_QPS_RTS;
    readSending(context, command);
    require(get(context, {0x380, 4}) <= 8, EINVAL, "log_ack_req_freq exceeds 8");
  } else {
    require(opcode == kToError || opcode == kToReset, EINVAL, "the firmware command is not modelled");
    command.qp_state = opcode == kToError ? IBV_QPS_ERR : IBV_QPS_RESET;
  }
  qp.modify(command);
  qp.noteChangeByFirmware();
  if (opcode == kToRts) qp.setRetryTuning(get(context, {0x380, 4}), get(context, {0x110, 4}));
}

void startTarget(Bytes context, QueuePair& target) {
  ib_uverbs_modify_qp command{};
  command.port_num = command.dest.port_num = get(context, {0x148, 8});
  command.pkey_index = get(context, {0x150, 16});
  command.qp_access_flags = rightsIn(get(context, {0x6c, 3}));
  checkAtomicMode(command.qp_access_flags, get(context, {0x68, 4}));
  command.qp_state = IBV_QPS_INIT;
  command.attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  target.modify(command);

  command.dest.is_global = target.context().port().roce() ? 1 : 0;
  command.dest.sgid_index = get(context, {0x168, 8});
  command.dest.traffic_class = get(context, {0xe0, 8});
  command.path_mtu = get(context, {0x145, 3});
  command.min_rnr_timer = get(context, {0x93, 5});
  command.qp_state = IBV_QPS_RTR;
  command.attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
  target.modify(command);
  counters.targetDscp = get(context, {0x1ba, 6});
}

void describeQp(Bytes in, std::span<uint8_t> out, const QueuePair& qp) {
  require(get(in, kOpcode) == kQueryQp && get(in, kObjectNumber) == qp.number(), EINVAL,
          "the firmware command is not a query of that queue pair");
  const QpAttributes& attributes = qp.attributes();
  // Firmware numbers the states as verbs does.
  put(out, {kQpContext, 4}, qp.state());
  put(out, {kQpContext + 0x40, 3}, attributes.path_mtu);
  put(out, {kQpContext + 0xa8, 24}, attributes.dest_qp_num);
  put(out, {kQpContext + 0xe8}, attributes.dest.is_global);
  put(out, {kQpContext + 0xf0, 16}, attributes.dest.dlid);
  put(out, {kQpContext + 0x100, 5}, attributes.timeout);
  put(out, {kQpContext + 0x108, 8}, attributes.dest.sgid_index);
  put(out, {kQpContext + 0x110, 4}, attributes.logBackoff);
  for (uint32_t byte = 0; byte < sizeof(attributes.dest.dgid); ++byte)
    put(out, {kQpContext + 0x140 + 8 * byte, 8}, attributes.dest.dgid[byte]);
  put(out, {kQpContext + 0x1e8, 8}, attributes.port_num);
  put(out, {kQpContext + 0x380, 4}, attributes.logPacketsPerAck);
}

}  // namespace nic
