#include "rendezvous.h"

#include "context.h"
#include "queue_pair.h"
#include "report.h"

namespace nic {
namespace {

void sendFin(QueuePair& qp, std::vector<uint8_t> headers) {
  SendWqe fin;
  fin.operation = Operation::kSend;
  fin.bytes = std::move(headers);
  fin.bytes[0] = IBV_TMH_FIN;
  fin.length = fin.bytes.size();
  fin.segments = {{.length = fin.length, .inlineData = fin.bytes.data()}};
  qp.requester()->originate(std::move(fin), [](bool succeeded) {
    if (succeeded) ++counters.rendezvousFins;
  });
}

}  // namespace

bool offloadRendezvous(QueuePair& qp, const std::shared_ptr<TagMatch>& match, Bytes request,
                       Completion completion) {
  auto offer = load<ibv_rvh>(&request[sizeof(ibv_tmh)]);
  completion.length = be32toh(offer.len);
  if (!qp.requester()->ownedByDevice() || qp.context().settings().rendezvousOffload == 0 ||
      completion.length > match->buffer().length) {
    return false;
  }
  match->announce();
  SendWqe read;
  read.operation = Operation::kRead;
  read.remoteAddress = be64toh(offer.va);
  read.remoteKey = be32toh(offer.rkey);
  read.length = completion.length;
  read.segments = {match->buffer()};
  std::vector<uint8_t> headers(request.begin(), request.begin() + kRendezvousHeaderBytes);
  qp.requester()->originate(std::move(read), [&qp, match, completion, headers](bool succeeded) {
    if (!succeeded) return match->cancel();
    ++counters.rendezvousReads;
    match->finish(completion);
    sendFin(qp, headers);
  });
  return true;
}

}  // namespace nic
