// Bulk data as a cache of pages moves it, between two processes.
#pragma once

#include "bench/trial.h"
#include "service.h"

namespace errand::cli {

/// Pages of one pool, in no order, with others between them.
std::vector<Buffer> scatteredPages(Node& node, size_t pages, size_t pageBytes);

/// Publishes a `workloads::Cache` as "cache" and the echo service, and runs.
void serveCache(const Options& options, const ServerProcess::Ready& ready);

/// Memory to send, whose sum changes from one call to the next.
class Batch {
 public:
  explicit Batch(std::vector<Buffer> pieces);

  const std::vector<Bytes>& pieces() const { return list_; }
  uint64_t sizeBytes() const { return sizeBytes_; }
  void change();
  /// Throws unless it is this batch's.
  void checkSum(uint64_t sum) const;

 private:
  std::vector<Buffer> pieces_;
  std::vector<Bytes> list_;
  uint64_t sizeBytes_ = 0;
  uint64_t sum_ = 0;
};

}  // namespace errand::cli
