#define BOOST_TEST_MODULE nic_model
#include "rig.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <system_error>

namespace rig {
namespace {

template <typename T>
T* made(T* object, const char* what) {
  check(object != nullptr, what);
  return object;
}

void modify(ibv_qp* qp, ibv_qp_attr attributes, int mask) {
  check(ibv_modify_qp(qp, &attributes, mask) == 0, "ibv_modify_qp");
}

}  // namespace

void check(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

void waitUntil(const std::function<bool()>& condition) {
  auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    usleep(20);
  }
}

Fixture::Fixture() {
  const char* settings[][2] = {{"violations", "count"},
                               {"doorbell", "register"},
                               {"registers", "spread"},
                               {"grace_ms", "2000"},
                               {"counter_start", "0"}};
  for (auto [name, value] : settings) nic_model::set(name, value);
  for (const char* name : {"violations", "scattered_32", "scattered_64", "rnr_naks", "timeouts", "sends",
                           "reads", "read_bytes", "writes", "atomics", "blueflame_copies"}) {
    countersAtStart_.emplace_back(name, nic_model::counter(name));
  }
}

void Fixture::teardown() const {
  BOOST_TEST(counted("violations") == expectedViolations_);
  BOOST_TEST(nic_model::counter("queue_pairs") + nic_model::counter("pinned_bytes") == 0U);
}

void Fixture::expectViolation() {
  ++expectedViolations_;
  waitUntil([&] { return counted("violations") >= expectedViolations_; });
}

uint64_t Fixture::counted(const std::string& name) const {
  for (const auto& [known, start] : countersAtStart_) {
    if (known == name) return nic_model::counter(name) - start;
  }
  throw std::invalid_argument(name);
}

Host::Host(const HostOptions& options) : memory(options.memoryBytes) {
  ibv_device** devices = made(ibv_get_device_list(nullptr), "ibv_get_device_list");
  context = made(ibv_open_device(made(devices[0], "finding a device")), "ibv_open_device");
  ibv_free_device_list(devices);
  serial = nic_model::lastContext();
  ibv_port_attr port{};
  check(ibv_query_port(context, 1, &port) == 0, "ibv_query_port");
  roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
  pd = made(ibv_alloc_pd(context), "ibv_alloc_pd");
  channel = made(ibv_create_comp_channel(context), "ibv_create_comp_channel");
  for (int fd : {channel->fd, context->async_fd}) check(fcntl(fd, F_SETFL, O_NONBLOCK) == 0, "fcntl");

  ibv_cq_init_attr_ex cqAttributes{};
  cqAttributes.cqe = options.cqEntries;
  cqAttributes.channel = channel;
  mlx5dv_cq_init_attr cqDriver{};
  cqDriver.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
  cqDriver.cqe_size = options.cqeBytes;
  cq = ibv_cq_ex_to_cq(made(mlx5dv_create_cq(context, &cqAttributes, &cqDriver), "mlx5dv_create_cq"));
  if (options.srq) {
    ibv_srq_init_attr srqAttributes{nullptr, {63, 1, 0}};
    srq = made(ibv_create_srq(pd, &srqAttributes), "ibv_create_srq");
  }
  if (options.threadDomain) {
    ibv_td_init_attr tdAttributes{};
    td_ = made(ibv_alloc_td(context, &tdAttributes), "ibv_alloc_td");
    ibv_parent_domain_init_attr parent{};
    parent.pd = pd;
    parent.td = td_;
    parentDomain_ = made(ibv_alloc_parent_domain(context, &parent), "ibv_alloc_parent_domain");
  }
  ibv_ah_attr self = address();
  ah = made(ibv_create_ah(pd, &self), "ibv_create_ah");

  // A prime period, so that data from the wrong offset shows.
  size_t filled = std::min<size_t>(251, memory.size());
  for (size_t i = 0; i < filled; ++i) memory[i] = i + serial;
  for (; filled < memory.size(); filled *= 2) {
    std::copy_n(memory.data(), std::min(filled, memory.size() - filled), memory.data() + filled);
  }
  mr = made(ibv_reg_mr(pd, memory.data(), memory.size(), kAllRights), "ibv_reg_mr");
}

Host::~Host() {
  for (ibv_qp* qp : qps_) ibv_destroy_qp(qp);
  if (mr != nullptr) ibv_dereg_mr(mr);
  ibv_destroy_ah(ah);
  if (parentDomain_ != nullptr) ibv_dealloc_pd(parentDomain_);
  if (td_ != nullptr) ibv_dealloc_td(td_);
  if (srq != nullptr) ibv_destroy_srq(srq);
  ibv_destroy_cq(cq);
  ibv_destroy_comp_channel(channel);
  ibv_dealloc_pd(pd);
  ibv_close_device(context);
}

ibv_qp* Host::makeQp(const QpOptions& options, mlx5dv_dc_type dcType) {
  ibv_qp_init_attr_ex init{};
  init.comp_mask = IBV_QP_INIT_ATTR_PD;
  init.pd = parentDomain_ != nullptr ? parentDomain_ : pd;
  init.send_cq = init.recv_cq = cq;
  init.qp_type = dcType == 0 ? IBV_QPT_RC : IBV_QPT_DRIVER;
  init.sq_sig_all = options.signalAll ? 1 : 0;
  init.cap = {options.sendDepth, 0, 1, 0, 128};
  mlx5dv_qp_init_attr driver{};
  driver.comp_mask = dcType == 0 ? 0 : MLX5DV_QP_INIT_ATTR_MASK_DC;
  driver.dc_init_attr.dc_type = dcType;
  if (dcType == MLX5DV_DCTYPE_DCI) {
    init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags =
        IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  } else {
    init.srq = srq;
    init.cap.max_recv_wr = srq != nullptr ? 0 : 64;
    init.cap.max_recv_sge = 1;
    driver.dc_init_attr.dct_access_key = kDcKey;
  }
  return qps_.emplace_back(made(mlx5dv_create_qp(context, &init, &driver), "mlx5dv_create_qp"));
}

ibv_qp* Host::makeRc(const QpOptions& options) { return makeQp(options, {}); }

ibv_qp* Host::makeDcInitiator(const QpOptions& options) {
  ibv_qp* qp = makeQp(options, MLX5DV_DCTYPE_DCI);
  startDcInitiator(qp, options);
  return qp;
}

void Host::startDcInitiator(ibv_qp* qp, const QpOptions& options) {
  modify(qp, attributes(IBV_QPS_INIT, 0, options), kInitMask & ~IBV_QP_ACCESS_FLAGS);
  modify(qp, attributes(IBV_QPS_RTR, 0, options), IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV);
  modify(qp, attributes(IBV_QPS_RTS, 0, options), kRtsMask);
}

ibv_qp* Host::makeDcTarget(bool ready) {
  ibv_qp* qp = makeQp({}, MLX5DV_DCTYPE_DCT);
  if (!ready) return qp;
  modify(qp, attributes(IBV_QPS_INIT, 0), kInitMask);
  modify(qp, attributes(IBV_QPS_RTR, 0), IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU);
  return qp;
}

void Host::destroy(ibv_qp* qp) {
  std::erase(qps_, qp);
  check(ibv_destroy_qp(qp) == 0, "ibv_destroy_qp");
}

ibv_ah_attr Host::address() const {
  ibv_ah_attr address{};
  address.port_num = 1;
  address.dlid = roce ? 0 : 1;
  if (roce) {
    address.is_global = 1;
    address.grh.sgid_index = 3;
    check(ibv_query_gid(context, 1, address.grh.sgid_index, &address.grh.dgid) == 0, "ibv_query_gid");
  }
  return address;
}

ibv_qp_attr Host::attributes(ibv_qp_state state, uint32_t peer, const QpOptions& options) const {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  attributes.port_num = 1;
  attributes.qp_access_flags = options.access;
  attributes.ah_attr = address();
  attributes.path_mtu = options.mtu;
  attributes.dest_qp_num = peer;
  attributes.rq_psn = QpOptions().sendPsn;
  attributes.sq_psn = options.sendPsn;
  attributes.max_rd_atomic = options.readDepth;
  attributes.max_dest_rd_atomic = options.responderDepth;
  attributes.min_rnr_timer = 12;
  attributes.timeout = 8;
  attributes.retry_cnt = options.retries;
  attributes.rnr_retry = options.rnrRetries;
  return attributes;
}

void Host::connect(ibv_qp* qp, uint32_t peer, const QpOptions& options, ibv_qp_state until) const {
  modify(qp, attributes(IBV_QPS_INIT, peer, options), kInitMask);
  if (until >= IBV_QPS_RTR) modify(qp, attributes(IBV_QPS_RTR, peer, options), kRtrMask);
  if (until >= IBV_QPS_RTS) modify(qp, attributes(IBV_QPS_RTS, peer, options), kRtsMask);
}

ibv_sge Host::range(size_t offset, uint32_t length) const {
  return {reinterpret_cast<uintptr_t>(memory.data()) + offset, length, mr->lkey};
}

std::vector<uint8_t> Host::bytes(size_t offset, size_t length) const {
  return {memory.data() + offset, memory.data() + offset + length};
}

void Host::receive(ibv_qp* qp, ibv_sge buffer, uint64_t id) const {
  ibv_recv_wr request{id, nullptr, &buffer, 1};
  ibv_recv_wr* bad = nullptr;
  check((srq != nullptr ? ibv_post_srq_recv(srq, &request, &bad) : ibv_post_recv(qp, &request, &bad)) == 0,
        "posting a receive");
}

std::optional<ibv_wc> Host::poll() const {
  ibv_wc completion{};
  int count = ibv_poll_cq(cq, 1, &completion);
  check(count >= 0, "ibv_poll_cq");
  return count == 1 ? std::optional(completion) : std::nullopt;
}

ibv_wc Host::await() const {
  std::optional<ibv_wc> completion;
  waitUntil([&] { return (completion = poll()).has_value(); });
  return *completion;
}

bool Host::quiet() const {
  nic_model::settle();
  return !poll();
}

Events Host::asyncEvents() const {
  nic_model::settle();
  Events types;
  for (ibv_async_event event; ibv_get_async_event(context, &event) == 0; ibv_ack_async_event(&event)) {
    types.push_back(event.event_type);
  }
  return types;
}

int Host::cqEvents() const {
  nic_model::settle();
  int count = 0;
  ibv_cq* source = nullptr;
  for (void* user = nullptr; ibv_get_cq_event(channel, &source, &user) == 0; ++count)
    ibv_ack_cq_events(source, 1);
  return count;
}

void post(ibv_qp* qp, const Work& work) {
  ibv_sge local = work.local;
  ibv_send_wr request{};
  request.wr_id = work.id;
  request.sg_list = &local;
  request.num_sge = local.length != 0 ? 1 : 0;
  request.opcode = work.opcode;
  request.send_flags = work.flags;
  request.imm_data = work.operand;
  if (work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {work.remote.addr, work.operand, work.swap, work.remote.lkey};
  } else {
    request.wr.rdma = {work.remote.addr, work.remote.lkey};
  }
  ibv_send_wr* bad = nullptr;
  check(ibv_post_send(qp, &request, &bad) == 0, "ibv_post_send");
}

void postDc(ibv_qp* qp, const Host& from, uint32_t target, const Work& work, uint64_t key) {
  ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
  ibv_wr_start(extended);
  extended->wr_id = work.id;
  extended->wr_flags = work.flags;
  if (work.opcode == IBV_WR_SEND) {
    ibv_wr_send(extended);
  } else if (work.opcode == IBV_WR_RDMA_READ) {
    ibv_wr_rdma_read(extended, work.remote.lkey, work.remote.addr);
  } else {
    ibv_wr_atomic_fetch_add(extended, work.remote.lkey, work.remote.addr, work.operand);
  }
  mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(extended), from.ah, target, key);
  ibv_wr_set_sge_list(extended, 1, &work.local);
  check(ibv_wr_complete(extended) == 0, "ibv_wr_complete");
}

ibv_qp_state stateOf(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  check(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &init) == 0, "ibv_query_qp");
  return attributes.qp_state;
}

int moveTo(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  return ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
}

Pair::Pair(const QpOptions& aOptions, const QpOptions& bOptions, const HostOptions& hosts)
    : a(hosts), b(hosts), aQp(a.makeRc(aOptions)), bQp(b.makeRc(bOptions)) {
  a.connect(aQp, bQp->qp_num, aOptions);
  b.connect(bQp, aQp->qp_num, bOptions);
}

ibv_wc_status Pair::run(const Work& work) const {
  post(aQp, work);
  return a.await().status;
}

void Pair::send(uint32_t length, unsigned flags) const {
  b.receive(bQp, b.range(0, 4096));
  post(aQp, {.local = a.range(0, length), .flags = flags});
}

Child::Child(const std::function<void(Child&)>& body) {
  int ends[2];
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "socketpair");
  pid_ = fork();
  check(pid_ >= 0, "fork");
  socket_ = ends[pid_ == 0 ? 0 : 1];
  close(ends[pid_ == 0 ? 1 : 0]);
  if (pid_ != 0) return;
  // Boost.Test's handlers would carry on with the parent's tests.
  for (int number : {SIGSEGV, SIGBUS, SIGABRT, SIGALRM}) signal(number, SIG_DFL);
  alarm(60);
  try {
    body(*this);
  } catch (const std::exception& error) {
    dprintf(STDERR_FILENO, "child: %s\n", error.what());
    _exit(1);
  }
  _exit(0);
}

Child::~Child() {
  if (pid_ != 0) {
    kill();
    wait();
  }
  close(socket_);
}

void Child::tell(uint64_t value) const {
  check(send(socket_, &value, sizeof(value), MSG_NOSIGNAL) == sizeof(value), "telling the other process");
}

uint64_t Child::hear() const {
  uint64_t value = 0;
  check(recv(socket_, &value, sizeof(value), MSG_WAITALL) == sizeof(value), "hearing the other process");
  return value;
}

void Child::awaitHangUp() const {
  char ignored = 0;
  check(recv(socket_, &ignored, 1, 0) == 0, "waiting for the other process to hang up");
}

void Child::kill() const {
  if (pid_ != 0) ::kill(pid_, SIGKILL);
}

int Child::wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace rig
