#pragma once

#include <memory>

#include "tag_list.h"

namespace nic {

class QueuePair;

inline constexpr size_t kRendezvousHeaderBytes = sizeof(ibv_tmh) + sizeof(ibv_rvh);

/// Has the device read the data of a matched request, write `completion` and send the FIN. False, with
/// nothing done, if that is left to software.
bool offloadRendezvous(QueuePair& qp, const std::shared_ptr<TagMatch>& match, Bytes request,
                       Completion completion);

}  // namespace nic
