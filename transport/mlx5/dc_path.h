#pragma once

#include <errand/transport/mlx5/dc_sender.h>

namespace errand::detail::mlx5 {

class DcQueuePair;

/// All that DC needs on one port and GID, for any number of peers.
struct Station {
  Station(Initiators& all, DirectPath& path, const Route& route);

  InitiatorPool pool;
  const uint64_t key;
  std::unique_ptr<DcTarget> target;
  /// Its GID may have gone.
  bool doubtful = false;
};

class DcPath : public DirectPath {
 public:
  explicit DcPath(DeviceContext& context) : DirectPath(context, true) {}

  Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) override;
  bool pollSends() final { return initiators_.poll(); }
  bool pollReceives() override;
  void onAddressesChanged() final;

  Initiators& initiators() { return initiators_; }
  /// Returns the queue pair's place in the table.
  uint16_t enrol(DcQueuePair& queuePair);
  void forget(uint16_t index);
  /// Frees those that nobody uses, or of those only the doubtful.
  void freeStations(bool onlyDoubtful);

 protected:
  DcQueuePair* find(uint16_t index) const {
    return index < queuePairs_.size() ? queuePairs_[index] : nullptr;
  }
  Result<std::shared_ptr<Station>> stationFor(const Route& route);
  virtual void onTargetGone(uint32_t /*number*/) {}

 private:
  uint32_t sendCapacity() const final;

  Initiators initiators_{*this};
  std::vector<std::shared_ptr<Station>> stations_;
  std::vector<DcQueuePair*> queuePairs_;
  std::vector<uint16_t> freePlaces_;
};

/// One link's share of a station.
class DcQueuePair : public QueuePair {
 public:
  DcQueuePair(DcPath& path, std::shared_ptr<Station> station, SendQueue& sendQueue);
  ~DcQueuePair() override { path_.forget(expected_.index); }

  ByteVector address() const override;
  Status connect(Bytes peerAddress) override;
  uint64_t post(uint64_t begin, uint64_t end) final { return sender_.post(begin, end); }
  Binder* binder() final { return path_.keys().binderOn(station_->pool.route()); }
  void halt() final {
    sender_.halt();
    sendQueue_.onQuiesced();
  }

  /// The send queue, if the packet with that header is its next.
  SendQueue* admit(const DcHeader& header);

 protected:
  struct Address {
    PortAddress port;
    uint32_t target;
    uint64_t key;
    DcHeader firstHeader;
  };
  static_assert(sizeof(Address) == 40);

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

/// The DC data path with a receive queue that matches tags, or why the device cannot have that.
Result<std::unique_ptr<DataPath>> createMatchingDcPath(DeviceContext& context);
/// Its tag matching and its plan for queues, for an operator.
std::string describeDcMatching(const Device& device, const Options& options);

}  // namespace errand::detail::mlx5
