// Data that can be checked, and lent memory that tells if it is used after it has been handed back.
#pragma once

#include <errand/transport/base/types.h>

#include <vector>

namespace workload {

inline constexpr size_t kMaxDataBytes = 640 << 10;

/// The bytes that belong to one part of one operation.
errand::Bytes pattern(uint64_t id, uint64_t part, size_t sizeBytes);
bool same(errand::Bytes one, errand::Bytes other);

/// Memory between two canaries.
class Loan {
 public:
  explicit Loan(size_t sizeBytes);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  errand::MutableBytes bytes();
  Loan& fill(errand::Bytes from);
  /// Overwrites it, so that a late read yields bad data and a late write shows. AddressSanitizer sees either
  /// as it happens.
  void takeBack();
  /// Whether the canaries stand and, if it has been taken back, nobody has written to it since.
  bool untouched();

 private:
  std::vector<std::byte> memory_;
  bool takenBack_ = false;
};

}  // namespace workload
