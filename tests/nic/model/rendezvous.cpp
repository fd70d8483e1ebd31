#include "rendezvous.h"

#include "context.h"
#include "packet.h"
#include "queue_pair.h"
#include "report.h"

namespace nic {
namespace {

// The third header on DC, big-endian.
struct ReturnAddress {
  uint32_t target;
  uint32_t reserved;
  uint64_t key;
};

void sendFin(QueuePair& qp, const Destination& to, std::vector<uint8_t> headers) {
  SendWqe fin;
  fin.operation = Operation::kSend;
  fin.destination = to;
  fin.bytes = std::move(headers);
  fin.bytes[0] = IBV_TMH_FIN;
  fin.length = fin.bytes.size();
  fin.segments = {{.length = fin.length, .inlineData = fin.bytes.data()}};
  qp.requester()->originate(std::move(fin), [](bool succeeded) {
    if (succeeded) ++counters.rendezvousFins;
  });
}

// The request came from an initiator, which answers nothing. Its sender's target is at the same address.
Destination targetOfSender(const QueuePair& own, const Packet& packet, Bytes request) {
  auto address = load<ReturnAddress>(&request[kRendezvousHeaderBytes]);
  return {be32toh(address.target) & kMask24, be64toh(address.key), packet.sourceCard, packet.global,
          own.attributes().dest.sgid_index};
}

}  // namespace

bool offloadRendezvous(QueuePair& qp, const std::shared_ptr<TagMatch>& match, const Packet& packet,
                       Bytes request, Completion completion) {
  auto offer = load<ibv_rvh>(&request[sizeof(ibv_tmh)]);
  completion.length = be32toh(offer.len);
  if (!qp.fetches() || qp.context().settings().rendezvousOffload == 0 ||
      completion.length > match->buffer().length) {
    return false;
  }
  QueuePair* reader = qp.dc() ? qp.addInitiator() : &qp;
  if (reader == nullptr) return false;
  match->announce();
  Destination sender = qp.dc() ? targetOfSender(qp, packet, request) : qp.peer();
  SendWqe read;
  read.operation = Operation::kRead;
  read.destination = sender;
  read.remoteAddress = be64toh(offer.va);
  read.remoteKey = be32toh(offer.rkey);
  read.length = completion.length;
  read.segments = {match->buffer()};
  std::vector<uint8_t> headers(request.begin(), request.begin() + kRendezvousHeaderBytes);
  reader->requester()->originate(std::move(read),
                                 [reader, sender, match, completion, headers](bool succeeded) {
                                   if (!succeeded) return match->cancel();
                                   ++counters.rendezvousReads;
                                   match->finish(completion);
                                   sendFin(*reader, sender, headers);
                                 });
  return true;
}

}  // namespace nic
