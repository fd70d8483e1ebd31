#pragma once

#include <memory>

#include "tag_list.h"

namespace nic {

class QueuePair;
struct Packet;

inline constexpr size_t kRendezvousHeaderBytes = sizeof(ibv_tmh) + sizeof(ibv_rvh);
/// On DC a third header names the sender's target.
inline constexpr size_t kDcRendezvousHeaderBytes = kRendezvousHeaderBytes + 16;

/// Has the device read the data of a matched request, write `completion` and send the FIN. False, with
/// nothing done, if that is left to software.
bool offloadRendezvous(QueuePair& qp, const std::shared_ptr<TagMatch>& match, const Packet& packet,
                       Bytes request, Completion completion);

}  // namespace nic
