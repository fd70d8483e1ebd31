#include <errand/transport/environment.h>
#include <errand/transport/loop.h>
#include <errand/transport/mlx5/mlx5_paths.h>
#include <errand/transport/rdma/rdma_transport.h>
#include <errand/transport/shm/shm_transport.h>
#include <errand/transport/system/resolver.h>
#include <errand/transport/tcp/sockets.h>
#include <errand/transport/verbs/verbs_path.h>

#include <sys/random.h>
#include <unistd.h>

#include <cerrno>

namespace errand::detail {
namespace {

class SystemEnvironment final : public Environment {
 public:
  std::vector<std::unique_ptr<Transport>> start(Loop& loop) override {
    loop_ = &loop;
    std::vector<std::unique_ptr<Transport>> transports;
    transports.push_back(makeShmTransport(loop, poller_));
#ifdef ERRAND_RDMA
    addRdmaTransports(loop, poller_, {&mlx5DcDataPath(), &mlx5RcDataPath(), &verbsDataPath()}, transports);
#endif
    return transports;
  }

  TimePoint now() override { return std::chrono::steady_clock::now(); }

  uint64_t random() override {
    if (randomLeft_ == 0) {
      // Up to 256 bytes come whole or not at all.
      while (getrandom(random_, sizeof random_, 0) < 0) {
        if (errno != EINTR) raise(systemError("getrandom", errno));
      }
      randomLeft_ = std::size(random_);
    }
    return random_[--randomLeft_];
  }

  std::unique_ptr<Dial> dial(const Address& address, StreamCallback callback) override {
    return dialSocket(*loop_, poller_, address, std::move(callback));
  }
  std::unique_ptr<Dial> resolve(const Address& address, AddressesCallback callback) override {
    return detail::resolve(*loop_, poller_, address,
                           [callback = std::move(callback), all = std::make_shared<std::vector<Address>>()](
                               auto found, bool last) {
                             if (!found) return callback(found.error(), true);
                             for (const SocketAddress& one : *found) all->push_back(one.toAddress());
                             callback(*all, last);
                           });
  }
  std::unique_ptr<Dial> resolveService(const std::string& name, ServicesCallback callback) override {
    return detail::resolveService(*loop_, poller_, name, std::move(callback));
  }
  Result<std::unique_ptr<Acceptor>> listen(const Address& address, StreamCallback callback) override {
    return listenOnSocket(*loop_, poller_, address, std::move(callback));
  }
  Result<std::unique_ptr<Acceptor>> listenForGroup(const Address& address, SortedCallback callback) override {
    return sortSockets(*loop_, poller_, address, std::move(callback));
  }
  Result<std::unique_ptr<ByteStream>> adopt(Fd socket) override {
    return makeSocketStream(*loop_, poller_, std::move(socket));
  }

  DescriptorRoom descriptorRoom() override { return measureDescriptorRoom(poller_.descriptor()); }

  std::string hostName() override {
    char name[256] = "";
    return gethostname(name, sizeof name - 1) == 0 ? name : Environment::hostName();
  }

  std::vector<std::string> interfaceAddresses() override { return listInterfaceAddresses(); }

  bool poll() override { return poller_.poll(*loop_); }
  void sleep() override { poller_.sleep(); }
  int descriptor() override { return poller_.descriptor(); }
  void wakeAt(TimePoint time) override { poller_.wakeAt(time); }
  void wake() override { poller_.wake(); }

 private:
  Poller poller_;
  Loop* loop_ = nullptr;
  uint64_t random_[32];
  size_t randomLeft_ = 0;
};

}  // namespace

std::unique_ptr<Environment> makeSystemEnvironment() { return std::make_unique<SystemEnvironment>(); }

}  // namespace errand::detail
