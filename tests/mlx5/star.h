// Links of the transport under test from one loop to many peers, with no protocol above them.
#pragma once

#include <errand/transport/tag_offload.h>

#include <nic/control.h>

#include <rdma/link_rig.h>

#include <deque>

namespace errand::test {

/// One end of a link. It sends numbered frames of many sizes, and checks that it receives such in order.
struct Tip final : detail::LinkSink {
  /// Until it has sent `total`, or there is no room.
  void sendUpTo(size_t total);

  void onFrame(detail::FrameTag tag, Bytes frame) override;
  void onChunk(Bytes, size_t, Bytes) override { BOOST_ERROR("no chunk was sent"); }
  void onRoom() override { sendUpTo(wanted); }
  void onLinkFailed(const Error& error) override;

  std::unique_ptr<detail::Link> link;
  /// The size of every frame, if it is not 0.
  size_t frameBytes = 0;
  size_t wanted = 0;
  size_t sent = 0;
  size_t received = 0;
  Status failure;
};

struct Spoke {
  Tip near;
  Tip far;
};

/// A loop, and the model's number for the context that it opened.
struct Host {
  explicit Host(const Options& options);
  Counters& counters() { return loop.counters(); }

  detail::Loop loop;
  detail::Transports transports;
  uint64_t context = 0;
};

class Star {
 public:
  Star();
  ~Star();

  /// The first is the centre.
  Host& addHost();
  Host& centre() { return hosts_.empty() ? addHost() : hosts_.front(); }
  /// From the centre. `alter` sees the far end's address on its way.
  Spoke& connect(Host& peer, const std::function<void(detail::ByteVector&)>& alter = nullptr);
  /// To a new host.
  Spoke& connect();
  Host& lastHost() { return hosts_.back(); }
  /// Starts afresh, so that other options apply.
  void clear();

  /// Runs all loops, or only one.
  void until(const std::function<bool()>& condition, Host* only = nullptr, Where where = {});
  /// Sends that many more frames each way, and waits for them.
  void exchange(Spoke& spoke, size_t frames, Where where = {});

  /// For hosts that are added later.
  Options options = testOptions();

 private:
  std::deque<Host> hosts_;
  std::deque<Spoke> spokes_;
};

/// Only so that a host's device is set up to match.
struct NoReceives final : detail::TagUser {
  std::unique_ptr<detail::TagFraming> makeFraming() override { return nullptr; }
  void onLinkOpened(std::shared_ptr<detail::TagList>) override {}
  void onLinkClosed(const detail::TagList&) override {}
  void onListRoom() override {}
  void onTaken(detail::OffloadedTag&) override {}
  void onLost(detail::OffloadedTag&, bool) override {}
};

/// A setting of the model for the contexts that are opened while this lives.
class ModelSetting : detail::Immovable {
 public:
  ModelSetting(const char* name, const std::string& value, std::string afterwards)
      : name_(name), afterwards_(std::move(afterwards)) {
    nic_model::set(name_, value);
  }
  ~ModelSetting() { nic_model::set(name_, afterwards_); }

 private:
  const char* name_;
  std::string afterwards_;
};

}  // namespace errand::test
