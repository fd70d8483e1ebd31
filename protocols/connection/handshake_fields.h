#pragma once

#include <errand/protocols/connection/handshake.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

/// The body of Reject, Offer, Answer, Probe and Select.
struct Handshake::Fields {
  std::string transport{};
  ByteVector address{};
  std::string reason{};
  uint8_t errorCode = 0;
  ByteVector proof{};
  uint64_t route = 0;
  ByteVector ports{};
  size_t paddingBytes = 0;

  static Fields of(const Error& error) {
    return {.reason = error.message(), .errorCode = static_cast<uint8_t>(error.code())};
  }
  Error error() const { return {errorCodeFromWire(errorCode), reason}; }

  static Fields decode(Bytes frame) {
    Fields fields;
    forEachField(frame, [&](uint16_t type, Bytes value) {
      if (type == wire::kTransport) fields.transport = printable(asText(value), 32);
      if (type == wire::kLinkAddress) fields.address.assign(value.begin(), value.end());
      if (type == wire::kPorts) fields.ports.assign(value.begin(), value.end());
      if (type == wire::kProof) fields.proof.assign(value.begin(), value.end());
      if (type == wire::kRoute) fields.route = ByteReader(value).read<uint64_t>();
      if (type == wire::kReason) fields.reason = printable(asText(value));
      if (type == wire::kErrorCode) fields.errorCode = ByteReader(value).read<uint8_t>();
    });
    return fields;
  }

  ByteVector encode() const {
    ByteVector frame;
    if (!transport.empty()) appendField(frame, wire::kTransport, textBytes(transport));
    if (!address.empty()) appendField(frame, wire::kLinkAddress, address);
    if (!reason.empty())
      appendField(frame, wire::kReason, textBytes(reason.substr(0, wire::kMaxErrorTextBytes)));
    if (!proof.empty()) appendField(frame, wire::kProof, proof);
    if (route != 0) appendField(frame, wire::kRoute, bytesOf(route));
    if (errorCode != 0) appendField(frame, wire::kErrorCode, bytesOf(errorCode));
    if (!ports.empty()) appendField(frame, wire::kPorts, ports);
    if (paddingBytes != 0) appendField(frame, wire::kPadding, ByteVector(paddingBytes));
    return frame;
  }
};

}  // namespace errand::detail
