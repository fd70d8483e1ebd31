#include <errand/transport/base/text.h>
#include <errand/transport/base/transport_names.h>
#include <errand/transport/environment.h>
#include <errand/transport/mlx5/dc_sender.h>
#include <errand/transport/mlx5/mlx5_paths.h>
#include <errand/transport/transport.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {
namespace mlx5 {
namespace {

constexpr uint8_t kNotReadyWait = 14;  // 1.3 ms.
// Ports, GIDs and MTUs that one device serves at a time.
constexpr uint32_t kMaxStations = 8;

struct DcAddress {
  PortAddress port;
  uint32_t target;
  uint64_t key;
  DcHeader firstHeader;
};
static_assert(sizeof(DcAddress) == 40);

/// All that DC needs on one port and GID, for any number of peers.
struct Station {
  Station(Initiators& all, DirectPath& path, const Route& route)
      : pool(all, path, route), key(path.context().loop().environment().random()) {}

  InitiatorPool pool;
  const uint64_t key;
  Owned<ibv_qp> target;
  /// Its GID may have gone.
  bool doubtful = false;
};

class DcQueuePair;

class DcPath final : public DirectPath {
 public:
  explicit DcPath(DeviceContext& context) : DirectPath(context, queryAtomics(context.device(), true)) {}

  Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) override;
  bool pollSends() override { return initiators_.poll(); }
  bool pollReceives() override;
  void onAddressesChanged() override;

  Initiators& initiators() { return initiators_; }
  /// Returns the queue pair's place in the table.
  uint16_t enrol(DcQueuePair& queuePair);
  void forget(uint16_t index);
  /// Frees those that nobody uses, or of those only the doubtful.
  void freeStations(bool onlyDoubtful);

 private:
  uint32_t sendCapacity() const override;
  Result<std::shared_ptr<Station>> stationFor(const Route& route);
  Status openTarget(Station& station, const Route& route);

  Initiators initiators_{*this};
  std::vector<std::shared_ptr<Station>> stations_;
  std::vector<DcQueuePair*> queuePairs_;
  std::vector<uint16_t> freePlaces_;
};

class DcQueuePair final : public QueuePair {
 public:
  DcQueuePair(DcPath& path, std::shared_ptr<Station> station, SendQueue& sendQueue)
      : path_(path),
        station_{path, std::move(station)},
        sendQueue_(sendQueue),
        sender_(path, path.initiators(), station_->pool, sendQueue),
        expected_{static_cast<uint32_t>(path.context().loop().environment().random()), path.enrol(*this),
                  static_cast<uint16_t>(path.context().loop().environment().random())} {
    maxInlineBytes_ = maxInlineBytesWith(sizeof(mlx5_wqe_av));
    atomics_ = path.atomics();
  }
  ~DcQueuePair() override { path_.forget(expected_.index); }

  ByteVector address() const override {
    const DcAddress own{station_->pool.route().address, station_->target->qp_num, station_->key, expected_};
    ByteVector address;
    append(address, bytesOf(own));
    return address;
  }
  Status connect(Bytes peerAddress) override;
  uint64_t post(uint64_t begin, uint64_t end) override { return sender_.post(begin, end); }
  Binder* binder() override { return path_.keys().binderOn(station_->pool.route()); }
  void halt() override {
    sender_.halt();
    sendQueue_.onQuiesced();
  }

  /// The send queue, if the packet with that header is its next.
  SendQueue* admit(const DcHeader& header);

 private:
  /// Goes after the sender, which uses it.
  struct HeldStation {
    ~HeldStation() {
      station.reset();
      path.freeStations(true);
    }
    Station* operator->() const { return station.get(); }

    DcPath& path;
    std::shared_ptr<Station> station;
  };

  DcPath& path_;
  HeldStation station_;
  SendQueue& sendQueue_;
  DcSender sender_;
  DcHeader expected_;
};

Status DcQueuePair::connect(Bytes peerAddress) {
  ByteReader reader(peerAddress);
  const auto peer = reader.read<DcAddress>();
  if (!reader.ok() || peer.target > k24Bits) {
    return Error(ErrorCode::Protocol, "the peer's RDMA address is malformed");
  }
  const Route& route = station_->pool.route();
  const auto path = route.pathTo(peer.port, path_.options());
  if (!path) return path.error();
  // Initiators and targets have one MTU for all their peers.
  if (peer.port.mtu != route.address.mtu) {
    return Error(ErrorCode::Failed, concat("the ports have different MTUs, ", 128 << route.address.mtu,
                                           " and ", 128 << peer.port.mtu));
  }
  const auto vector = addressVectorFor(path_.context().memory().get(), *path, peer.target, peer.key);
  if (!vector) return vector.error().withContext(concat("connecting from ", route.describe()));
  sender_.connect(*vector, peer.firstHeader);
  return {};
}

SendQueue* DcQueuePair::admit(const DcHeader& header) {
  if (header.secret != expected_.secret) return nullptr;
  const auto ahead = static_cast<int16_t>(header.sequence - expected_.sequence);
  if (ahead == 0) [[likely]] {
    ++expected_.sequence;
    return &sendQueue_;
  }
  if (ahead < 0) {
    ++path_.context().loop().counters().mlx5Duplicates;
  } else {
    sendQueue_.fail(Error(ErrorCode::Protocol, "a DC packet arrived ahead of its turn"));
  }
  return nullptr;
}

bool DcPath::pollReceives() {
  // A failed receive only costs its buffer. Its sender hears of it, and the target carries on.
  return receive([&](Cqe, Bytes& packet) -> SendQueue* {
    ByteReader reader(packet);
    const auto header = reader.read<DcHeader>();
    if (!reader.ok() || header.index >= queuePairs_.size() || queuePairs_[header.index] == nullptr)
      return nullptr;
    packet = reader.rest();
    return queuePairs_[header.index]->admit(header);
  });
}

// The device context allows fewer than 2^16 send queues.
uint16_t DcPath::enrol(DcQueuePair& queuePair) {
  if (freePlaces_.empty()) {
    queuePairs_.push_back(nullptr);
    freePlaces_.reserve(queuePairs_.capacity());
    freePlaces_.push_back(queuePairs_.size() - 1);
  }
  const uint16_t index = freePlaces_.back();
  freePlaces_.pop_back();
  queuePairs_[index] = &queuePair;
  return index;
}

void DcPath::forget(uint16_t index) {
  queuePairs_[index] = nullptr;
  freePlaces_.push_back(index);
}

// The initiators bound it, however many peers there are. One that is not shared has one peer's work.
uint32_t DcPath::sendCapacity() const {
  const uint64_t blocks = options().mlx5SendBlocks;
  const uint64_t each =
      options().mlx5DcPolicy == Mlx5DcPolicy::Random ? blocks : std::min<uint64_t>(blocks, SendQueue::kDepth);
  return kMaxStations * options().mlx5DcInitiators * each;
}

void DcPath::onAddressesChanged() {
  DirectPath::onAddressesChanged();
  for (const auto& station : stations_) station->doubtful = true;
  freeStations(true);
}

void DcPath::freeStations(bool onlyDoubtful) {
  std::erase_if(stations_, [&](const auto& station) {
    return station.use_count() == 1 && (station->doubtful || !onlyDoubtful);
  });
}

Result<std::unique_ptr<QueuePair>> DcPath::createQueuePair(SendQueue& sendQueue, const Route& route) {
  const auto station = stationFor(route);
  if (!station) return station.error();
  return std::unique_ptr<QueuePair>(std::make_unique<DcQueuePair>(*this, *station, sendQueue));
}

Result<std::shared_ptr<Station>> DcPath::stationFor(const Route& route) {
  for (const auto& station : stations_) {
    const Route& known = station->pool.route();
    if (known.port == route.port && known.gidIndex == route.gidIndex &&
        known.partitionIndex == route.partitionIndex &&
        std::ranges::equal(bytesOf(known.address), bytesOf(route.address))) {
      return station;
    }
  }
  if (stations_.size() == kMaxStations) freeStations(false);
  if (stations_.size() == kMaxStations)
    return Error(ErrorCode::Overloaded,
                 concat("DC is in use on ", kMaxStations, " of its ports, GIDs and MTUs already"));
  auto station = std::make_shared<Station>(initiators_, *this, route);
  Status status = openTarget(*station, route);
  if (status) status = station->pool.open();
  if (!status) return status.error();
  return stations_.emplace_back(std::move(station));
}

Status DcPath::openTarget(Station& station, const Route& route) {
  const auto path = route.pathTo(route.address, options());
  if (!path) return path.error();
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = wanted.recv_cq = receiveCompletions().get();
  wanted.srq = receiveQueue();
  wanted.qp_type = IBV_QPT_DRIVER;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
  wanted.pd = context().memory().get();
  mlx5dv_qp_init_attr direct = receiverAttributes();
  direct.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DC;
  direct.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
  direct.dc_init_attr.dct_access_key = station.key;
  station.target.reset(mlx5dv_create_qp(context().device().context.get(), &wanted, &direct));
  if (!station.target) return systemError("creating a queue pair as a DC target", errno);

  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = route.port;
  attributes.pkey_index = route.partitionIndex;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                               (atomics().updates != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  int error = ibv_modify_qp(station.target.get(), &attributes,
                            IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  attributes.qp_state = IBV_QPS_RTR;
  attributes.path_mtu = static_cast<ibv_mtu>(route.address.mtu);
  attributes.ah_attr = *path;
  attributes.min_rnr_timer = kNotReadyWait;
  if (error == 0) {
    error = ibv_modify_qp(station.target.get(), &attributes,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
  }
  return error == 0 ? Status() : systemError("setting up a DC target", error);
}

// No query tells whether a device has DC.
Status checkDevice(const Device& device) {
  if (Status status = DirectPath::check(device); !status) return status;
  const Owned<ibv_pd> domain(ibv_alloc_pd(device.context.get()));
  if (!domain) return systemError("ibv_alloc_pd", errno);
  const Owned<ibv_cq> completions(ibv_create_cq(device.context.get(), 1, nullptr, nullptr, 0));
  if (!completions) return pinningError("creating a completion queue", errno);
  if (Initiator::createPair(domain.get(), completions.get(), kMaxWqeBlocks)) return {};
  return pinningError("creating a queue pair as a DC initiator", errno);
}

// The dialler decides, and holds back only where the two can use mlx5-rc instead.
Status checkRequest(const Options& options, const LinkRequest& request) {
  const auto hasRc = [](const std::vector<std::string>& names) {
    return std::ranges::count(names, mlx5RcDataPath().name) > 0;
  };
  if (!request.dialling || request.peers >= options.mlx5DcPeers || !hasRc(request.peerTransports) ||
      !hasRc(transportNames(options.transports))) {
    return {};
  }
  return Error(ErrorCode::Failed,
               concat("neither side has mlx5DcPeers (", options.mlx5DcPeers, ") peers yet"));
}

Result<std::unique_ptr<DataPath>> createDcPath(DeviceContext& context) {
  auto path = std::make_unique<DcPath>(context);
  if (Status status = path->open(); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

std::string describeDcOffloads(const Device& device, const Options&) {
  return DirectPath::describe(device, true);
}

}  // namespace
}  // namespace mlx5

const DataPathKind& mlx5DcDataPath() {
  static constexpr DataPathKind kKind{"mlx5-dc",          mlx5::checkDevice,        mlx5::createDcPath,
                                      mlx5::checkRequest, mlx5::describeDcOffloads, true};
  return kKind;
}

}  // namespace errand::detail
