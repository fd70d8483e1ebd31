#include <errand/transport/shm/shm_transport.h>

#include <errand/transport/base/text.h>
#include <errand/transport/shm/shm_link.h>

#include <unistd.h>

#include <list>

namespace errand::detail {
namespace {

class ShmTransport final : public Transport {
 public:
  ShmTransport(Loop& loop, Poller& poller) : loop_(loop), poller_(poller) {}

  std::string_view name() const override { return "shm"; }

  Result<std::string> probe() override {
    const size_t sizeBytes = ShmSession::fileBytes(loop_.options().shmRingBytes);
    const auto file = createSealedFile("errand-probe", sizeBytes);
    if (!file) return file.error();
    if (Status status = reserveFileRange(*file, 0, sizeBytes); !status) return status.error();
    return concat("rings of ", formatBytes(loop_.options().shmRingBytes), ", between processes of ",
                  loop_.options().shmAcrossUsers ? "any user" : "one user", " on this host");
  }

  Result<std::unique_ptr<Link>> createLink(const LinkRequest& request) override {
    auto link =
        std::make_unique<ShmLink>(loop_, poller_, [this](auto offers) { inherit(std::move(offers)); });
    if (Status status = request.dialling ? link->invite() : Status(); !status) return status.error();
    return std::unique_ptr<Link>(std::move(link));
  }

 private:
  /// Holds the loans of a link that has ended, until the peer returns them or exits.
  class Estate final : Watcher {
   public:
    Estate(ShmTransport& transport, std::unique_ptr<ShmOffers> offers)
        : transport_(transport), offers_(std::move(offers)) {}
    ~Estate() { unwatch(); }

    void start() {
      if (!watch(transport_.poller_, offers_->session().socket.get(), EPOLLIN)) return leave();
      onEvents(0);
    }

   private:
    void onEvents(uint32_t) override {
      if (!offers_->session().clearDoorbell()) offers_->forgetLoans();
      offers_->session().requestWake(ShmSide::kWakeForReturns);
      offers_->collectReturns();
      if (!offers_->hasLoans()) leave();
    }
    void leave() {
      transport_.estates_.remove_if([this](const Estate& estate) { return &estate == this; });
    }

    ShmTransport& transport_;
    const std::unique_ptr<ShmOffers> offers_;
  };

  void inherit(std::unique_ptr<ShmOffers> offers) { estates_.emplace_back(*this, std::move(offers)).start(); }

  Loop& loop_;
  Poller& poller_;
  std::list<Estate> estates_;
};

}  // namespace

std::unique_ptr<Transport> makeShmTransport(Loop& loop, Poller& poller) {
  return std::make_unique<ShmTransport>(loop, poller);
}

}  // namespace errand::detail
