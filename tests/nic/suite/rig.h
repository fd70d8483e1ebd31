#pragma once

// Verbs clients for testing the model. They throw when a call fails, so that forked children can use them.

#include <infiniband/mlx5dv.h>

#include <boost/test/unit_test.hpp>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "../control.h"

namespace rig {

using Events = std::vector<ibv_event_type>;

inline constexpr int kAllRights =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint64_t kDcKey = 0x1122334455667788;

/// Starts each test from the same settings, with registers checked, and fails it on a violation that it did
/// not expect.
class Fixture {
 public:
  Fixture();
  void teardown() const;

  /// Waits for exactly one more violation.
  void expectViolation();

  /// How far a counter has moved during the test.
  uint64_t counted(const std::string& name) const;

 private:
  std::vector<std::pair<std::string, uint64_t>> countersAtStart_;
  uint64_t expectedViolations_ = 0;
};

/// Throws if the condition does not come to hold within 20 seconds.
void waitUntil(const std::function<bool()>& condition);

struct HostOptions {
  size_t memoryBytes = 1 << 20;
  uint32_t cqEntries = 255;
  uint16_t cqeBytes = 64;
  bool srq = false;
  bool threadDomain = false;
};

struct QpOptions {
  uint32_t sendDepth = 64;
  bool signalAll = false;
  int access = kAllRights;
  ibv_mtu mtu = IBV_MTU_1024;
  uint32_t sendPsn = 0xfffff0;
  uint8_t readDepth = 4;
  uint8_t responderDepth = 4;
  uint8_t retries = 2;
  uint8_t rnrRetries = 7;
};

/// A context with one of everything, and registered memory filled with a pattern of its own.
class Host {
 public:
  explicit Host(const HostOptions& options = {});
  Host(const Host&) = delete;
  ~Host();

  ibv_qp* makeRc(const QpOptions& options = {});
  ibv_qp* makeDcInitiator(const QpOptions& options = {});  // Ready to send.
  ibv_qp* makeDcTarget(bool ready = true);
  void startDcInitiator(ibv_qp* qp, const QpOptions& options = {});
  void destroy(ibv_qp* qp);

  /// The address of the port, and attributes for every state change of a queue pair.
  ibv_ah_attr address() const;
  ibv_qp_attr attributes(ibv_qp_state state, uint32_t peer, const QpOptions& options = {}) const;

  /// Takes an RC queue pair from reset to `until`.
  void connect(ibv_qp* qp, uint32_t peer, const QpOptions& options = {},
               ibv_qp_state until = IBV_QPS_RTS) const;

  ibv_sge range(size_t offset, uint32_t length) const;
  std::vector<uint8_t> bytes(size_t offset, size_t length) const;

  /// Posts to the SRQ if there is one.
  void receive(ibv_qp* qp, ibv_sge buffer, uint64_t id = 0) const;

  std::optional<ibv_wc> poll() const;
  ibv_wc await() const;

  /// Whether the CQ is empty once the model has settled.
  bool quiet() const;

  /// The events that are waiting once the model has settled, acknowledged.
  Events asyncEvents() const;
  int cqEvents() const;

  void set(const std::string& name, uint64_t value) const { nic_model::set(name, value, serial); }

  ibv_context* context;
  uint64_t serial;
  bool roce;
  ibv_pd* pd;
  ibv_comp_channel* channel;
  ibv_cq* cq;
  ibv_srq* srq = nullptr;
  ibv_ah* ah;
  std::vector<uint8_t> memory;
  ibv_mr* mr;

 private:
  ibv_qp* makeQp(const QpOptions& options, mlx5dv_dc_type dcType);

  ibv_td* td_ = nullptr;
  ibv_pd* parentDomain_ = nullptr;
  std::vector<ibv_qp*> qps_;
};

inline constexpr int kInitMask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
inline constexpr int kRtrMask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
inline constexpr int kRtsMask = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

struct Work {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  ibv_sge local = {};
  ibv_sge remote = {};  // Its address and key.
  unsigned flags = IBV_SEND_SIGNALED;
  uint64_t id = 0;
  uint64_t operand = 0;  // Or the immediate.
  uint64_t swap = 0;
};

void post(ibv_qp* qp, const Work& work);
void postDc(ibv_qp* qp, const Host& from, uint32_t target, const Work& work, uint64_t key = kDcKey);
ibv_qp_state stateOf(ibv_qp* qp);
int moveTo(ibv_qp* qp, ibv_qp_state state);

/// Two hosts and an RC connection between them.
struct Pair {
  explicit Pair(const QpOptions& aOptions = {}, const QpOptions& bOptions = {},
                const HostOptions& hosts = {});

  /// Posts on `a` and returns the status of its next completion.
  ibv_wc_status run(const Work& work) const;

  /// Sends `length` bytes from `a` into a buffer of 4 KiB at `b`, and waits for neither.
  void send(uint32_t length = 8, unsigned flags = IBV_SEND_SIGNALED) const;

  Host a;
  Host b;
  ibv_qp* aQp;
  ibv_qp* bQp;
};

/// A forked process with a line to its parent. It exits with 0 unless `body` throws.
class Child {
 public:
  explicit Child(const std::function<void(Child& parent)>& body);
  Child(const Child&) = delete;
  ~Child();

  void tell(uint64_t value) const;
  uint64_t hear() const;
  void awaitHangUp() const;
  void kill() const;

  /// The exit status, or minus the signal.
  int wait();

 private:
  int pid_;
  int socket_;
};

void check(bool succeeded, const char* what);

}  // namespace rig
