// Two ends of one link of the transport under test, with no protocol above them.
#pragma once

#include <errand/transport/assembly/transports.h>
#include <errand/transport/loop.h>

#include <conformance/rig.h>

namespace errand::test {

struct Ending final : detail::Completion {
  void onComplete(const Status& status) override { statuses.push_back(status); }
  std::vector<Status> statuses;
};

/// As for a rendezvous, with the one region's key in the grant.
inline std::unique_ptr<detail::MemoryGrant> exposeToRead(detail::Link& link, Bytes bytes) {
  std::vector<detail::RemoteRegion> regions;
  auto grant = link.remoteReads()->expose({.pieces = {&bytes, 1}}, regions);
  if (grant) grant->key = regions.at(0).key;
  return grant;
}

struct LinkEnd final : detail::LinkSink {
  explicit LinkEnd(const Options& options);

  void onFrame(detail::FrameTag tag, Bytes frame) override;
  void onChunk(Bytes, size_t, Bytes) override { BOOST_ERROR("no chunk was sent"); }
  void onRoom() override { ++rooms; }
  void onLinkFailed(const Error& error) override;

  detail::Loop loop;
  detail::Transports transports;
  std::unique_ptr<detail::Link> link;
  std::vector<std::pair<detail::FrameTag, detail::ByteVector>> frames;
  size_t rooms = 0;
  size_t markers = 0;
  Status failure;
};

struct LinkRig {
  explicit LinkRig(const Options& nearOptions = testOptions(), const Options& farOptions = testOptions())
      : near(nearOptions), far(farOptions) {}
  /// Creates both links, and connects them. `alter` sees the far end's address on its way to the near one.
  void connect(const std::function<void(detail::ByteVector&)>& alter = nullptr);
  /// The same, over the path that the two choose together, and so with rails.
  void connectByPorts();
  /// Keys work once a frame that was sent after they were made has arrived. `read`, `write` and `update` wait
  /// for that.
  void shareKeys(Where where = {});
  /// Runs both loops, or only one.
  void until(const std::function<bool()>& condition, LinkEnd* only = nullptr, Where where = {});
  /// The one status with which the operation ends.
  Status finish(Ending& ending, Where where = {});

  Status read(const detail::RemoteKey& key, uint64_t offset, MutableBytes into, Where where = {});
  Status write(const detail::RemoteKey& key, uint64_t offset, Bytes from, Where where = {});
  Result<uint64_t> update(const detail::RemoteKey& key, uint64_t offset, const detail::AtomicUpdate& update,
                          Where where = {});

  LinkEnd near;
  LinkEnd far;
};

struct LinkPair : LinkRig {
  void setup() { connect(); }
};

}  // namespace errand::test
