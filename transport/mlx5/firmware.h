// Commands that DEVX passes to an mlx5 device's firmware.
#pragma once

#include <errand/transport/base/codec.h>
#include <errand/transport/rdma/device.h>

#include <array>

namespace errand::detail::mlx5 {

/// Commands are big-endian bit strings, whose fields are counted from the top bit of the first byte.
struct Field {
  uint32_t offset;
  uint32_t bits = 1;
};

/// A command or an answer, or a structure within one.
class Fields {
 public:
  explicit Fields(MutableBytes bytes) : bytes_(bytes) {}

  /// The structure that starts at that bit.
  Fields at(uint32_t offset) const { return Fields(bytes_.subspan(offset / 8)); }

  uint64_t get(Field field) const {
    uint64_t value = 0;
    for (uint32_t bit = field.offset; bit < field.offset + field.bits; ++bit)
      value = value << 1 | (std::to_integer<uint64_t>(bytes_[bit / 8]) >> (7 - bit % 8) & 1);
    return value;
  }
  /// The field must still be zero.
  void set(Field field, uint64_t value) const {
    for (uint32_t bit = field.offset + field.bits; bit-- > field.offset; value >>= 1)
      bytes_[bit / 8] |= static_cast<std::byte>((value & 1) << (7 - bit % 8));
  }
  void set(uint32_t offset, Bytes value) const { copyBytes(&bytes_[offset / 8], value); }

 private:
  MutableBytes bytes_;
};

/// A command that makes or changes an object, with room for its answer.
struct Command {
  /// In a command, the object that it changes. In an answer, the new object.
  static constexpr Field kNumber{0x48, 24};

  Command(uint16_t opcode, size_t bits) : sizeBytes(bits / 8) { fields().set({0, 16}, opcode); }

  Fields fields() { return Fields(in); }
  uint32_t createdNumber() { return Fields(out).get(kNumber); }
  /// Names the firmware's status and syndrome too, if it was the firmware that refused.
  Error refusal(std::string_view action, int errnoValue);

  size_t sizeBytes;
  std::array<std::byte, 0xac0 / 8> in{};
  std::array<std::byte, 16> out{};
};

/// With it, a queue takes the masked atomics as well as those of verbs, on up to eight bytes.
inline constexpr uint64_t kAtomicModeUpTo8Bytes = 3;

/// What the firmware says that queues can do.
struct Capabilities {
  /// Fails where DEVX is missing.
  static Result<Capabilities> query(const Device& device);

  uint8_t logMaxMessageBytes = 0;
  /// Half of a BlueFlame register, or 0.
  uint32_t blueFlameBytes = 0;
  bool hasRmp = false;
  /// Multi-packet entries can have 8 or 16 strides, and their CQEs mark the first packet of a message.
  bool hasStrides = false;
  bool matchesOnDc = false;
  /// Its queue pairs can use a real-time clock for their CQEs, and perhaps no other.
  bool hasRealTimeClock = false;
};

}  // namespace errand::detail::mlx5
