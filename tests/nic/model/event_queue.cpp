#include "event_queue.h"

#include <rdma/ib_user_verbs.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <cstring>

#include "report.h"

namespace nic {

EventQueue::EventQueue(Kind kind) : kind_(kind), fd_(eventfd(0, EFD_CLOEXEC)) {
  require(fd_ >= 0, errno, "no descriptor for events");
}

size_t EventQueue::eventBytes() const {
  return kind_ == Kind::kAsync ? sizeof(ib_uverbs_async_event_desc) : sizeof(ib_uverbs_comp_event_desc);
}

void EventQueue::push(uint64_t handle, uint32_t type, uint32_t* reported) {
  if (fd_ < 0 || hungUp_) return;
  events_.push_back({handle, type, reported});
  eventfd_write(fd_, 1);
}

bool EventQueue::pop(void* to) {
  if (events_.empty()) return false;
  Event event = events_.front();
  events_.pop_front();
  if (event.reported != nullptr) ++*event.reported;
  if (kind_ == Kind::kDevx) ++counters.devxEvents;
  // A completion event, or the cookie of a DEVX one, is the first field of this.
  ib_uverbs_async_event_desc description{event.handle, event.type, 0};
  std::memcpy(to, &description, eventBytes());
  if (events_.empty()) clearReadiness();
  return true;
}

void EventQueue::forget(const uint32_t* reported) {
  size_t dropped = std::erase_if(events_, [&](const Event& event) { return event.reported == reported; });
  if (dropped != 0 && events_.empty()) clearReadiness();
}

void EventQueue::hangUp() {
  hungUp_ = true;
  if (fd_ >= 0) eventfd_write(fd_, 1);
}

void EventQueue::detach() {
  fd_ = -1;
  events_.clear();
}

void EventQueue::clearReadiness() const {
  if (hungUp_) return;
  eventfd_t ignored = 0;
  eventfd_read(fd_, &ignored);
}

}  // namespace nic
