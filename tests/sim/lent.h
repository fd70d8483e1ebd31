#pragma once

#include "run.h"

#include <errand/protocols/data.h>

namespace workload {

/// A loan as one of the datatypes, at random: one span, a scatter list, or callbacks.
class Lent final : errand::Packer, errand::Unpacker {
 public:
  Lent(Run& run, size_t sizeBytes);

  errand::Source source();
  errand::Destination destination();
  errand::MutableBytes bytes() { return loan_.bytes(); }
  /// Has packing or unpacking fail part of the way, if it is by callbacks.
  void planFailure() { failAt_ = run_.below(bytes().size() + 1); }
  bool failed() const { return failed_; }
  void takeBack();

 private:
  errand::Status pack(uint64_t offset, errand::MutableBytes into) override;
  errand::Status unpack(uint64_t offset, errand::Bytes piece) override;
  errand::Status admit(uint64_t offset, size_t sizeBytes);
  std::vector<errand::MutableBytes> cut();

  Run& run_;
  Loan& loan_;
  std::vector<errand::Bytes> sources_;
  std::vector<errand::MutableBytes> destinations_;
  uint64_t reached_ = 0;
  uint64_t failAt_ = UINT64_MAX;
  bool failed_ = false;
  bool takenBack_ = false;
};

}  // namespace workload
