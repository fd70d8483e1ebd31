#include <errand/protocols/messaging/landing.h>

#include <errand/protocols/messaging/kind_copy.h>
#include <errand/protocols/messaging/worker_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

/// What only a receive with options needs.
struct Landing::Extras {
  explicit Extras(Landing& landing) : job(landing) {}

  std::optional<KindUnpacker> unpacker;
  // A payload receive may not run user code, so its pieces and its ending wait here for the job.
  std::function<void(uint64_t, uint64_t)> onFragment;
  std::vector<std::pair<uint64_t, uint64_t>> fragments;
  std::optional<Status> ending;
  Calling<Job, Landing, &Landing::reportFragments> job;
};

void Landing::DeleteExtras::operator()(Extras* extras) const { delete extras; }

Landing::Landing(Flight& flight, const Destination& into, const ReceiveOptions& options)
    : flight_(flight), into_(into) {
  if (options.memory == nullptr && !options.onFragment) [[likely]]
    return;
  extras_.reset(new Extras(*this));
  extras_->onFragment = options.onFragment;
  if (options.memory != nullptr) into_ = {extras_->unpacker.emplace(*options.memory, into), into.size()};
}

Landing::~Landing() = default;

void Landing::start(Peer& from, Payload payload) {
  from_ = Rc(&from);
  sizeBytes_ = payload.size();
  if (!payload.incoming) [[likely]] {
    const Bytes bytes = payload.whole.first(std::min(sizeBytes_, into_.size()));
    Status status;
    if (into_.isContiguous()) {
      copyBytes(into_.bytes().data(), bytes);
    } else {
      status = DestinationCursor(into_).copy(bytes);
    }
    if (extras_ && status && !bytes.empty()) onReceiveProgress(0, bytes.size());
    return onReceiveEnded(status);
  }
  incoming_ = std::move(payload.incoming);
  if (incoming_->ended()) return onReceiveEnded(Status(incoming_->status()));
  from.track(flight_);
  incoming_->setListener(this);
  incoming_->receive(into_);
}

void Landing::cancel(const Error& why, Urgency urgency) {
  if (incoming_) incoming_->abort(Error(why.code(), concat("the receive ended: ", why.message())), urgency);
  // Fragments that are still to be reported never will be.
  if (urgency == Urgency::Now && !flight_.done()) finish(*extras_->ending);
}

void Landing::onReceiveProgress(uint64_t offset, uint64_t sizeBytes) {
  if (!extras_ || !extras_->onFragment) return;
  // A worker that has gone has no loop to wait for, and no connection that user code could disturb.
  if (flight_.home().finished())
    return flight_.home().guarded([&] { extras_->onFragment(offset, sizeBytes); });
  extras_->fragments.emplace_back(offset, sizeBytes);
  flight_.home().loop().post(extras_->job);
}

void Landing::onReceiveEnded(const Status& status) {
  if (extras_ && extras_->job.linked()) [[unlikely]] {
    extras_->ending = status;
    from_->core().track(flight_);
  } else {
    finish(status);
  }
  incoming_.reset();
}

void Landing::reportFragments() {
  const Rc<Flight> flight(&flight_);
  for (const auto& piece : std::exchange(extras_->fragments, {})) {
    if (flight->done()) return;
    flight->home().guarded([&] { extras_->onFragment(piece.first, piece.second); });
  }
  if (extras_->ending && !extras_->job.linked()) finish(*extras_->ending);
}

void Landing::finish(const Status& status) {
  if (status && sizeBytes_ <= into_.size()) [[likely]]
    return flight_.finish();
  const Error error = status ? withSize(tooLarge(sizeBytes_, "the receive buffer", into_.size()), sizeBytes_)
                             : status.error();
  flight_.finish(error.withContext(concat("message from ", from_->name())).withDelivery(Delivery::Delivered));
}

}  // namespace errand::detail
