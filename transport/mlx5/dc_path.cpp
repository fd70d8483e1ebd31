#include <errand/transport/mlx5/dc_path.h>

#include <errand/transport/base/text.h>
#include <errand/transport/base/transport_names.h>
#include <errand/transport/environment.h>
#include <errand/transport/mlx5/mlx5_paths.h>
#include <errand/transport/mlx5/verbs_queues.h>
#include <errand/transport/transport.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {
namespace mlx5 {
namespace {

// Ports, GIDs and MTUs that one device serves at a time.
constexpr uint32_t kMaxStations = 8;

}  // namespace

Station::Station(Initiators& all, DirectPath& path, const Route& route)
    : pool(all, path, route), key(path.context().loop().environment().random()) {}

DcQueuePair::DcQueuePair(DcPath& path, std::shared_ptr<Station> station, SendQueue& sendQueue)
    : path_(path),
      station_{path, std::move(station)},
      sendQueue_(sendQueue),
      sender_(path, path.initiators(), station_->pool, sendQueue),
      expected_{static_cast<uint32_t>(path.context().loop().environment().random()), path.enrol(*this),
                static_cast<uint16_t>(path.context().loop().environment().random())} {
  maxInlineBytes_ = maxInlineBytesWith(sizeof(mlx5_wqe_av));
  atomics_ = path.atomics();
}

ByteVector DcQueuePair::address() const {
  const Address own{station_->pool.route().address, station_->target->number, station_->key, expected_};
  ByteVector address;
  append(address, bytesOf(own));
  return address;
}

Status DcQueuePair::connect(Bytes peerAddress) {
  ByteReader reader(peerAddress);
  const auto peer = reader.read<Address>();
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
    DcQueuePair* queuePair = reader.ok() ? find(header.index) : nullptr;
    packet = reader.rest();
    return queuePair != nullptr ? queuePair->admit(header) : nullptr;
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
  for (std::shared_ptr<Station>& station : stations_) {
    if (station.use_count() > 1 || (onlyDoubtful && !station->doubtful)) continue;
    const uint32_t target = station->target->number;
    station.reset();
    onTargetGone(target);
  }
  std::erase(stations_, nullptr);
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
  auto target = queues().createTarget(route, station->key);
  if (!target) return target.error();
  station->target = *std::move(target);
  if (Status status = station->pool.open(); !status) return status.error();
  return stations_.emplace_back(std::move(station));
}

namespace {

// No query tells whether a device has DC.
Status checkDevice(const Device& device) {
  if (Status status = DirectPath::check(device); !status) return status;
  const Owned<ibv_pd> domain(ibv_alloc_pd(device.context.get()));
  if (!domain) return systemError("ibv_alloc_pd", errno);
  const Owned<ibv_cq> completions(ibv_create_cq(device.context.get(), 1, nullptr, nullptr, 0));
  if (!completions) return pinningError("creating a completion queue", errno);
  if (createInitiator(domain.get(), completions.get(), kMaxWqeBlocks)) return {};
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
  Status matches;
  if (context.tagUser() != nullptr) {
    auto matching = createMatchingDcPath(context);
    if (matching) return matching;
    matches = matching.error();
  }
  auto path = std::make_unique<DcPath>(context);
  if (Status status = path->openWithoutTags(matches); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

std::string describeDcOffloads(const Device& device, const Options& options) {
  return concat(DirectPath::describe(device, true), ", ", describeDcMatching(device, options));
}

}  // namespace
}  // namespace mlx5

const DataPathKind& mlx5DcDataPath() {
  static constexpr DataPathKind kKind{"mlx5-dc",          mlx5::checkDevice,        mlx5::createDcPath,
                                      mlx5::checkRequest, mlx5::describeDcOffloads, true};
  return kKind;
}

}  // namespace errand::detail
