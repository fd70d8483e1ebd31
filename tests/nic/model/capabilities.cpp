#include "capabilities.h"

#include <infiniband/verbs.h>
#include <rdma/mlx5-abi.h>

#include "command.h"
#include "doorbell.h"
#include "port.h"
#include "settings.h"

namespace nic {

void describeContext(Command& command, const Doorbells& doorbells) {
  mlx5_ib_alloc_ucontext_resp reply{};
  reply.response_length = sizeof(reply);
  reply.qp_tab_size = 1 << 18;
  reply.cache_line_size = 64;
  reply.max_sq_desc_sz = 1024;
  reply.max_rq_desc_sz = 512;
  reply.max_send_wqebb = reply.max_recv_wr = reply.max_srq_recv_wr = kMaxQueueEntries;
  reply.num_ports = 1;
  reply.cqe_version = 1;
  reply.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH;
  // Offering static registers keeps libmlx5 from asking for pages one by one.
  reply.tot_bfregs = Doorbells::kStaticRegisters;
  reply.num_dyn_bfregs = Doorbells::kDynamicRegisters;
  reply.bf_reg_size = doorbells.registerBytes();
  reply.log_uar_size = 12;
  reply.num_uars_per_page = 1;
  command.driverReply(reply);
}

void describeDevice(Command& command, const Port& port, const Settings& settings) {
  ib_uverbs_ex_query_device_resp reply{};
  ib_uverbs_query_device_resp& device = reply.base;
  device.fw_ver = uint64_t{16} << 32;
  device.node_guid = device.sys_image_guid = htobe64(port.guid());
  device.vendor_id = 0x2c9;
  device.vendor_part_id = 0x1017;
  device.device_cap_flags =
      IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
  device.max_mr_size = UINT64_MAX;
  device.page_size_cap = ~uint64_t{0xfff};
  device.max_qp = settings.maxQps;
  device.max_qp_wr = kMaxQueueEntries;
  device.max_sge = device.max_sge_rd = 30;
  device.max_cq = device.max_mr = device.max_pd = device.max_ah = device.max_srq = 1 << 23;
  device.max_cqe = kMaxCqEntries - 1;
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = kMaxFetches;
  device.max_res_rd_atom = device.max_qp * kMaxFetches;
  device.atomic_cap =
      settings.atomics != 0 && settings.bigEndianAtomics == 0 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  device.max_srq_wr = kMaxQueueEntries - 1;
  if (settings.sharedQueues == 0) device.max_srq = device.max_srq_wr = 0;
  if (settings.windows != 0) {
    device.max_mw = 1 << 23;
    device.device_cap_flags |=
        IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  }
  device.max_srq_sge = kMaxReceiveSegments;
  device.max_pkeys = 1;
  device.local_ca_ack_delay = 16;
  device.phys_port_cnt = 1;
  if (!command.extended()) return command.reply(device);

  reply.device_cap_flags_ex = device.device_cap_flags;
  if (settings.tagMatching != 0) {
    reply.tm_caps.max_num_tags = settings.maxTags;
    reply.tm_caps.max_ops = kMaxQueueEntries;
    reply.tm_caps.max_sge = 1;
    if (settings.rendezvousOffload != 0) {
      reply.tm_caps.flags = IBV_TM_CAP_RC;
      reply.tm_caps.max_rndv_hdr_size = kMaxRendezvousBytes;
    }
  }
  reply.max_dm_size = settings.deviceMemoryBytes;
  reply.response_length = std::min(sizeof(reply), command.replyCoreBytes());
  command.reply(reply);
  mlx5_ib_query_device_resp driver{};
  driver.response_length = sizeof(driver);
  driver.flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT;
  command.driverReply(driver);
}

void describePort(Command& command, const Port& port, uint16_t partitions, const Settings& settings) {
  constexpr uint8_t kDisabled = 3;
  constexpr uint8_t kLinkUp = 5;
  require(command.request<ib_uverbs_query_port>().port_num == 1, EINVAL, "no such port");
  ib_uverbs_query_port_resp reply{};
  reply.state = settings.portDown != 0 ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  reply.phys_state = settings.portDown != 0 ? kDisabled : kLinkUp;
  reply.max_msg_sz = settings.maxMessageBytes;
  reply.gid_tbl_len = port.gidCount();
  reply.pkey_tbl_len = partitions;
  reply.max_mtu = IBV_MTU_4096;
  reply.max_vl_num = 1;
  // The fastest that does not exceed the setting, of one lane of 10 or 25 Gb/s and four of 25, 50 or 100.
  uint64_t rate = settings.gigabits;
  reply.active_width = rate < 100 ? 1 : 2;
  reply.active_speed = rate < 25 ? 4 : rate < 200 ? 32 : rate < 400 ? 64 : 128;
  if (port.roce()) {
    reply.link_layer = IBV_LINK_LAYER_ETHERNET;
    reply.active_mtu = IBV_MTU_1024;
    reply.port_cap_flags = IBV_PORT_IP_BASED_GIDS;
    reply.flags = IBV_QPF_GRH_REQUIRED;
  } else {
    reply.link_layer = IBV_LINK_LAYER_INFINIBAND;
    reply.active_mtu = IBV_MTU_4096;
    reply.lid = port.lid();
    reply.sm_lid = 1;
  }
  command.reply(reply);
}

}  // namespace nic
