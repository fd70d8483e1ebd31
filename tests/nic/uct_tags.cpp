// Sends tag messages through UCX's own transport layer, and compares what arrives. ucx_perftest compares
// nothing, and cannot connect over RC alone.
// Usage: nic_uct_tags rc_mlx5|dc_mlx5, with UCX's tag matching turned on in the environment.

#include <uct/api/uct.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#include "control.h"

namespace {

using Payload = std::vector<uint8_t>;

constexpr uint64_t kImmediate = 0x0123456789abcdef;
constexpr size_t kAreaBytes = 256 << 10;

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::_Exit(1);
}
void check(ucs_status_t status, const char* what) { expect(status >= UCS_OK, what); }

Payload patternOf(uint64_t tag, size_t sizeBytes) {
  Payload bytes(sizeBytes);
  for (size_t i = 0; i < sizeBytes; ++i) bytes[i] = (i * 2654435761U >> 11) + tag;
  return bytes;
}

struct Unexpected {
  uint64_t tag;
  Payload bytes = {};
  uint64_t immediate = 0;
  bool whole = false;
};
std::deque<Unexpected> arrivals;
size_t fragments = 0;
size_t interleavings = 0;

ucs_status_t onFragment(void*, void* data, size_t length, unsigned flags, uct_tag_t tag, uint64_t immediate,
                        void** context) {
  if ((flags & UCT_CB_PARAM_FLAG_FIRST) != 0) *context = &arrivals.emplace_back(Unexpected{tag});
  auto& message = *static_cast<Unexpected*>(*context);
  message.bytes.insert(message.bytes.end(), static_cast<uint8_t*>(data),
                       static_cast<uint8_t*>(data) + length);
  message.whole = (flags & UCT_CB_PARAM_FLAG_MORE) == 0;
  message.immediate = immediate;
  expect(message.whole || immediate == 0, "only the last fragment has immediate data");
  interleavings += &message != &arrivals.back() ? 1 : 0;
  ++fragments;
  return UCS_OK;
}

ucs_status_t onUnexpectedRendezvous(void*, unsigned, uint64_t, const void*, unsigned, uint64_t, size_t,
                                    const void*) {
  expect(false, "every rendezvous is expected");
  return UCS_OK;
}

struct Receive : uct_tag_context_t {
  uint8_t* into = nullptr;
  size_t sizeBytes = 0;
  uint64_t immediate = 0;
  bool done = false;
};

void onReceived(uct_tag_context_t* context, uct_tag_t, uint64_t immediate, size_t length, void* inlined,
                ucs_status_t status) {
  auto& receive = *static_cast<Receive*>(context);
  check(status, "receiving");
  if (inlined != nullptr) std::memcpy(receive.into, inlined, length);
  receive.sizeBytes = length;
  receive.immediate = immediate;
  receive.done = true;
}

/// A receiver and two senders, each with an interface and an area of registered memory.
class Rig {
 public:
  explicit Rig(const char* transport) {
    openDomain();
    check(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async_), "ucs_async_context_create");
    check(uct_worker_create(async_, UCS_THREAD_MODE_SINGLE, &worker_), "uct_worker_create");
    check(uct_md_mem_reg(domain_, memory_.data(), memory_.size(), UCT_MD_MEM_ACCESS_ALL, &key_),
          "registering");
    for (uct_iface_h& interface : interfaces_) interface = openInterface(transport);
    for (int sender : {0, 1}) {
      endpoints_[sender] = endpointOn(interfaces_[sender], interfaces_[2]);
      endpoints_[2 + sender] = endpointOn(interfaces_[2], interfaces_[sender]);
      connect(endpoints_[sender], interfaces_[2], endpoints_[2 + sender]);
      connect(endpoints_[2 + sender], interfaces_[sender], endpoints_[sender]);
    }
  }
  Rig(const Rig&) = delete;
  ~Rig() {
    for (uct_ep_h endpoint : endpoints_) uct_ep_destroy(endpoint);
    if (connected_) until([] { return nic_model::counter("devx_events") >= 4; }, "the last-WQE events");
    for (uct_iface_h interface : interfaces_) uct_iface_close(interface);
    uct_md_mem_dereg(domain_, key_);
    uct_worker_destroy(worker_);
    ucs_async_context_destroy(async_);
    uct_md_close(domain_);
  }

  template <typename Condition>
  void until(Condition condition, const char* what) {
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!condition()) {
      expect(std::chrono::steady_clock::now() < deadline, what);
      if (uct_worker_progress(worker_) == 0) nic_model::settle();
    }
  }

  void send(int sender, uint64_t tag, size_t sizeBytes, uint64_t immediate, bool rendezvous) {
    uct_iov_t range = areaOf(sender, sizeBytes);
    std::memcpy(range.buffer, patternOf(tag, sizeBytes).data(), sizeBytes);
    uct_completion_t& sent = sent_[sender] = {[](uct_completion_t*) {}, 1, UCS_OK};
    ucs_status_t status = UCS_OK;
    until(
        [&] {
          if (rendezvous) {
            ucs_status_ptr_t started =
                uct_ep_tag_rndv_zcopy(endpoints_[sender], tag, &tag, 1, &range, 1, 0, &sent);
            status = UCS_PTR_STATUS(started);
          } else {
            status = uct_ep_tag_eager_zcopy(endpoints_[sender], tag, immediate, &range, 1, 0, &sent);
          }
          return status != UCS_ERR_NO_RESOURCE;
        },
        "room to send");
    check(status, "sending");
  }
  void awaitSends() {
    until([&] { return sent_[0].count + sent_[1].count == 0; }, "the sends");
    expect(sent_[0].status == UCS_OK && sent_[1].status == UCS_OK, "the sends succeed");
  }

  void post(Receive& receive, uint64_t tag) {
    uct_iov_t range = areaOf(2, kAreaBytes);
    receive.into = static_cast<uint8_t*>(range.buffer);
    receive.tag_consumed_cb = [](uct_tag_context_t*) {};
    receive.completed_cb = onReceived;
    check(uct_iface_tag_recv_zcopy(interfaces_[2], tag, UINT64_MAX, &range, 1, &receive),
          "posting a receive");
    nic_model::settle();
  }

 private:
  uct_iov_t areaOf(int index, size_t sizeBytes) {
    return {&memory_[index * kAreaBytes], sizeBytes, key_, 0, 1};
  }

  void openDomain() {
    uct_component_h* components = nullptr;
    unsigned count = 0;
    check(uct_query_components(&components, &count), "uct_query_components");
    for (unsigned i = 0; i < count; ++i) {
      uct_component_attr_t attributes{};
      attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
      check(uct_component_query(components[i], &attributes), "uct_component_query");
      if (std::strcmp(attributes.name, "ib") != 0) continue;
      uct_md_config_t* config = nullptr;
      check(uct_md_config_read(components[i], nullptr, nullptr, &config), "uct_md_config_read");
      check(uct_md_open(components[i], "mlx5_0", config, &domain_), "uct_md_open");
      uct_config_release(config);
    }
    uct_release_component_list(components);
    expect(domain_ != nullptr, "UCX has its module for InfiniBand");
  }

  uct_iface_h openInterface(const char* transport) {
    uct_iface_params_t wanted{};
    wanted.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                        UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_CB | UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_CB;
    wanted.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    wanted.mode.device = {transport, "mlx5_0:1"};
    wanted.eager_cb = onFragment;
    wanted.rndv_cb = onUnexpectedRendezvous;
    uct_iface_config_t* config = nullptr;
    uct_iface_h interface = nullptr;
    check(uct_md_iface_config_read(domain_, transport, nullptr, nullptr, &config), "reading the settings");
    check(uct_iface_open(domain_, worker_, &wanted, config, &interface), "uct_iface_open");
    uct_config_release(config);
    uct_iface_progress_enable(interface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    uct_iface_attr_t attributes{};
    check(uct_iface_query(interface, &attributes), "uct_iface_query");
    expect((attributes.cap.flags & UCT_IFACE_FLAG_TAG_EAGER_ZCOPY) != 0, "the interface matches tags");
    connected_ = (attributes.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_EP) != 0;
    return interface;
  }

  uct_ep_h endpointOn(uct_iface_h own, uct_iface_h peer) {
    uct_ep_params_t wanted{};
    wanted.field_mask = UCT_EP_PARAM_FIELD_IFACE;
    wanted.iface = own;
    if (!connected_) {
      wanted.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
      wanted.dev_addr = deviceOf(peer);
      wanted.iface_addr = reinterpret_cast<uct_iface_addr_t*>(address_);
      check(uct_iface_get_address(peer, reinterpret_cast<uct_iface_addr_t*>(address_)), "the peer's address");
    }
    uct_ep_h endpoint = nullptr;
    check(uct_ep_create(&wanted, &endpoint), "uct_ep_create");
    return endpoint;
  }

  void connect(uct_ep_h own, uct_iface_h peer, uct_ep_h peersEnd) {
    if (!connected_) return;
    auto* address = reinterpret_cast<uct_ep_addr_t*>(address_);
    check(uct_ep_get_address(peersEnd, address), "uct_ep_get_address");
    check(uct_ep_connect_to_ep(own, deviceOf(peer), address), "uct_ep_connect_to_ep");
  }

  uct_device_addr_t* deviceOf(uct_iface_h interface) {
    auto* address = reinterpret_cast<uct_device_addr_t*>(device_);
    check(uct_iface_get_device_address(interface, address), "uct_iface_get_device_address");
    return address;
  }

  Payload memory_ = Payload(3 * kAreaBytes);
  uct_md_h domain_ = nullptr;
  ucs_async_context_t* async_ = nullptr;
  uct_worker_h worker_ = nullptr;
  uct_mem_h key_ = nullptr;
  uct_iface_h interfaces_[3] = {};
  uct_ep_h endpoints_[4] = {};
  uct_completion_t sent_[2] = {};
  bool connected_ = false;
  alignas(8) uint8_t device_[256] = {};
  alignas(8) uint8_t address_[256] = {};
};

// Two senders at once. There are enough strides in all to go round the queue.
void sendUnexpected(Rig& rig) {
  uint64_t tag = 0;
  for (int round = 0; round < 12; ++round) {
    for (size_t sizeBytes : {8, 60, 4080, 4081, 8176, 20'000, 100'000}) {
      arrivals.clear();
      for (int sender : {0, 1}) rig.send(sender, ++tag, sizeBytes, sender == 1 ? kImmediate : 0, false);
      rig.until([] { return arrivals.size() == 2 && arrivals[0].whole && arrivals[1].whole; },
                "two messages");
      rig.awaitSends();
      expect(arrivals[0].tag + arrivals[1].tag == 2 * tag - 1, "each has its tag");
      for (const Unexpected& message : arrivals) {
        expect(message.bytes == patternOf(message.tag, sizeBytes), "an unexpected payload is whole");
        expect(message.immediate == (message.tag == tag ? kImmediate : 0), "it has its immediate data");
      }
    }
  }
  expect(fragments == nic_model::counter("strides") && fragments > 4 * tag, "each stride is a fragment");
  expect(interleavings > 0, "the senders' fragments were interleaved");
}

void sendExpected(Rig& rig, bool rendezvous) {
  for (size_t sizeBytes : {40, 3000, 100'000}) {
    Receive receive{};
    uint64_t immediate = rendezvous ? 0 : kImmediate;
    rig.post(receive, sizeBytes);
    rig.send(0, sizeBytes, sizeBytes, immediate, rendezvous);
    rig.until([&] { return receive.done; }, "an expected message");
    rig.awaitSends();
    expect(Payload(receive.into, receive.into + receive.sizeBytes) == patternOf(sizeBytes, sizeBytes),
           "an expected payload is whole");
    expect(receive.immediate == immediate, "it has its immediate data");
    std::memset(receive.into, 0, sizeBytes);
  }
}

}  // namespace

int main(int argc, char** argv) {
  expect(argc == 2, "usage: nic_uct_tags rc_mlx5|dc_mlx5");
  // One packet at a time, so that two senders take turns.
  nic_model::set("part_bytes", 256);
  nic_model::set("bytes_per_second", 1 << 30);
  {
    Rig rig(argv[1]);
    sendUnexpected(rig);
    sendExpected(rig, false);
    sendExpected(rig, true);
  }
  expect(nic_model::counter("tag_matches") == 6 && nic_model::counter("rendezvous_reads") == 3,
         "the device matched and fetched");
  expect(nic_model::counter("queue_pairs") == 0, "UCX could destroy its queue pairs");
}
