#include "device.h"

#include <algorithm>

#include "context.h"
#include "report.h"

namespace nic {

using namespace std::chrono_literals;

Device::Device(const std::string& directory, EventRegistry& events) : events_(events), fabric_(directory) {
  for (uint8_t card = 0; card == 0 || Port::exists(directory, card); ++card)
    ports_.emplace_back(directory, card, ports_);
}

Device::~Device() = default;

std::chrono::nanoseconds Device::step() {
  now_ = Clock::now();
  Time wakeAt = Time::max();
  bool busy = false;
  for (auto& [fd, context] : contexts_) busy = context->step(now_, wakeAt) || busy;
  busy = fabric_.receive(*this) || busy;
  // Acknowledgements leave first: a client may exit as soon as it sees a message.
  fabric_.flush();
  for (auto& [fd, context] : contexts_) context->publish();
  if (busy) {
    lastBusy_ = now_;
    return 0ns;
  }

  auto waiting = [](const auto& entry) {
    return entry.second->requester() != nullptr && entry.second->requester()->awaitsAnswer();
  };
  if (std::ranges::none_of(qps_, waiting)) ++quietSteps_;
  // Nothing wakes the model for a doorbell, so it looks less often the longer there has been none.
  auto pause = std::clamp<std::chrono::nanoseconds>((now_ - lastBusy_) / 8, 20us, 4ms);
  return std::min<std::chrono::nanoseconds>(pause, wakeAt - now_);
}

uint32_t Device::addQp(QueuePair& qp) {
  constexpr uint32_t kIndices = 1 << kQpIndexBits;
  require(qps_.size() < kIndices, ENOMEM, "out of queue pair numbers");
  for (;;) {
    uint32_t number = fabric_.node() << kQpIndexBits | (++lastQpIndex_ % kIndices);
    if (!qps_.emplace(number, &qp).second) continue;
    ++counters.queuePairs;
    return number;
  }
}

void Device::removeQp(uint32_t number) {
  qps_.erase(number);
  --counters.queuePairs;
}

std::span<uint8_t> Device::scratch(size_t size) {
  if (scratch_.size() < size) scratch_.resize(size);
  return {scratch_.data(), size};
}

void Device::onPacket(const Packet& packet, Bytes payload, Fabric::Link& from) {
  auto found = qps_.find(packet.destination);
  QueuePair* qp = found == qps_.end() ? nullptr : found->second;
  Responder* responder = qp != nullptr ? qp->responder() : nullptr;
  if (packet.kind == Packet::Kind::kResponse) {
    if (qp != nullptr && qp->requester() != nullptr) qp->requester()->onResponse(packet, payload, now_);
  } else if (packet.kind == Packet::Kind::kAbort) {
    if (responder != nullptr) responder->onAbort(packet.source);
  } else {
    Packet response{.kind = Packet::Kind::kResponse,
                    .source = packet.destination,
                    .destination = packet.source,
                    .epoch = packet.epoch,
                    .answer = Answer::kDropped};
    Bytes reply;
    if (responder != nullptr && qp->isReachedBy(packet)) {
      response.answer = responder->onRequest(packet, payload, reply);
      response.rnrTimer = qp->attributes().min_rnr_timer;
    }
    from.send(response, reply);
  }
}

void Device::onLinkLost(const Fabric::Link& link) {
  for (auto& [number, qp] : qps_) {
    if (link.dialled && qp->requester() != nullptr) qp->requester()->onNodeLost(link.node, now_);
    if (!link.dialled && qp->responder() != nullptr) qp->responder()->onNodeLost(link.node);
  }
}

}  // namespace nic
