#include "process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "command.h"
#include "context.h"
#include "method.h"

namespace nic {
namespace {

constexpr int kMaxDescriptors = 1 << 20;
std::atomic<bool> owned[kMaxDescriptors];

void own(int fd) {
  if (fd >= kMaxDescriptors) fatal("descriptor %d is too high", fd);
  owned[fd] = true;
}

ino_t inodeOf(int fd) {
  struct stat status {};
  return fstatat(fd, "", &status, AT_EMPTY_PATH) == 0 ? status.st_ino : 0;
}

int failWith(int error) {
  errno = error;
  return -1;
}

}  // namespace

Process& Process::instance() {
  static auto* process = new Process;  // Never destroyed: clients use the device while they exit.
  return *process;
}

Process::Process() : pid_(getpid()) {
  defaultSettings();
  pthread_atfork([] { instance().lock_.lock(); }, [] { instance().lock_.unlock(); },
                 [] { instance().afterFork(); });
}

void Process::afterFork() {
  pid_ = getpid();
  for (auto& [fd, queue] : eventQueues_) owned[fd] = false;
  eventQueues_.clear();
  if (engine_) {
    for (auto& [fd, context] : engine_->device().contexts()) inheritedContexts_[fd] = inodeOf(fd);
    engine_->device().fabric().abandon();
    inheritedEngines_.push_back(engine_.release());
  }
  counters = {};
  lock_.forgetWaiters();
  lock_.unlock();
}

bool Process::mayOwn(int fd) { return fd >= 0 && fd < kMaxDescriptors && owned[fd]; }

Context* Process::findContext(int fd) {
  if (!engine_) return nullptr;
  auto found = engine_->device().contexts().find(fd);
  return found == engine_->device().contexts().end() ? nullptr : found->second.get();
}

// A child may have closed the descriptor behind the model's back, with close_range or dup2.
bool Process::isInherited(int fd) const {
  auto found = inheritedContexts_.find(fd);
  return found != inheritedContexts_.end() && found->second == inodeOf(fd);
}

bool Process::isDevice(int fd) {
  if (getpid() != pid_) return false;
  std::lock_guard guard(lock_);
  return findContext(fd) != nullptr || isInherited(fd);
}

bool Process::isEventQueue(int fd) {
  if (getpid() != pid_) return false;
  std::lock_guard guard(lock_);
  return eventQueues_.contains(fd);
}

std::shared_ptr<EventQueue> Process::openEvents(EventQueue::Kind kind) {
  auto queue = std::make_shared<EventQueue>(kind);
  own(queue->fd());
  return eventQueues_[queue->fd()] = queue;
}

std::shared_ptr<EventQueue> Process::findEvents(int fd) {
  auto found = eventQueues_.find(fd);
  return found == eventQueues_.end() ? nullptr : found->second;
}

int Process::open(const char* directory, uint8_t card) {
  // A sparse file, so that the client's mmap of registers and device memory needs no help.
  Fd file(memfd_create("uverbs0", MFD_CLOEXEC));
  off_t pages = MemoryWindow::kFirstPage + MemoryWindow::kPages;
  if (!file || ftruncate(file.get(), pages * getpagesize()) != 0) return -1;
  try {
    std::lock_guard guard(lock_);
    if (!engine_) engine_ = std::make_unique<Engine>(directory, static_cast<EventRegistry&>(*this), lock_);
    auto context = std::make_unique<Context>(engine_->device(), card, file.get());
    engine_->device().contexts()[file.get()] = std::move(context);
    own(file.get());
    return file.release();
  } catch (const Refusal& refusal) {
    explain("cannot open the device: %s", refusal.why);
    return failWith(refusal.error);
  }
}

template <typename Request, typename Source>
int Process::execute(int fd, Source& source) {
  std::lock_guard guard(lock_);
  Context* context = findContext(fd);
  if (context == nullptr) {
    violation("a forked child used its parent's context, where a kernel would act on the parent's objects");
    return failWith(EACCES);
  }
  uint32_t code = 0;
  try {
    Request command(source);
    code = command.code();
    trace("command %#x", code);
    ++counters.commands;
    context->execute(command);
  } catch (const Refusal& refusal) {
    if (refusal.why != nullptr) explain("command %#x refused: %s", code, refusal.why);
    return failWith(refusal.error);
  }
  context->publish();
  engine_->device().fabric().wake();
  return 0;
}

ssize_t Process::write(int fd, Bytes bytes) {
  return execute<Command>(fd, bytes) == 0 ? std::ssize(bytes) : -1;
}

int Process::ioctl(int fd, ib_uverbs_ioctl_hdr& header) { return execute<Method>(fd, header); }

ssize_t Process::read(int fd, std::span<uint8_t> to) {
  for (;;) {
    {
      std::lock_guard guard(lock_);
      std::shared_ptr<EventQueue> queue = findEvents(fd);
      if (!queue) return failWith(EBADF);
      if (to.size() < queue->eventBytes()) return failWith(EINVAL);
      if (queue->pop(to.data())) return static_cast<ssize_t>(queue->eventBytes());
    }
    if ((fcntl(fd, F_GETFL) & O_NONBLOCK) != 0) return failWith(EAGAIN);
    pollfd readable{fd, POLLIN, 0};
    if (poll(&readable, 1, -1) < 0) return -1;
  }
}

void Process::release(int fd) {
  if (getpid() != pid_) return;    // After vfork this is still the parent's memory.
  std::unique_ptr<Engine> unused;  // Destroyed after the lock is released.
  std::lock_guard guard(lock_);
  owned[fd] = false;
  inheritedContexts_.erase(fd);
  if (auto entry = eventQueues_.extract(fd)) entry.mapped()->detach();
  if (engine_ && engine_->device().contexts().erase(fd) != 0 && engine_->device().contexts().empty()) {
    unused = std::move(engine_);
  }
}

std::vector<Context*> Process::select(uint64_t serial) {
  std::vector<Context*> selected;
  if (!engine_) return selected;
  for (auto& [fd, context] : engine_->device().contexts()) {
    if (serial == 0 || serial == context->serial()) selected.push_back(context.get());
  }
  engine_->device().fabric().wake();
  return selected;
}

bool Process::set(uint64_t context, const char* name, const char* value) {
  std::lock_guard guard(lock_);
  std::string_view setting = name;
  // "mlx5_1:port" is for that card alone.
  std::optional<uint8_t> card;
  if (setting.starts_with("mlx5_") && setting.size() > 7 && setting[6] == ':') {
    card = setting[5] - '0';
    setting.remove_prefix(7);
  }
  bool accepted = context == 0 && !card && defaultSettings().set(setting, value);
  for (uint8_t each = 0; context == 0 && each < kMaxCards; ++each) {
    if (card.value_or(each) == each) accepted = cardSettings(each).set(setting, value);
  }
  for (Context* selected : select(context)) {
    if (!card || card == selected->port().card()) accepted = selected->set(setting, value);
  }
  return accepted;
}

uint64_t Process::maxInlineBytes(int fd) {
  std::lock_guard guard(lock_);
  Context* context = findContext(fd);
  return context != nullptr ? context->settings().maxInlineBytes : UINT64_MAX;
}

bool Process::counter(const char* name, uint64_t& value) {
  std::lock_guard guard(lock_);
  const uint64_t* found = counters.find(name);
  if (found != nullptr) value = *found;
  return found != nullptr;
}

int Process::failQp(uint64_t context, uint32_t qpNumber) {
  std::lock_guard guard(lock_);
  int failed = 0;
  for (Context* selected : select(context)) {
    failed += selected->failQps(qpNumber);
    selected->publish();
  }
  return failed;
}

bool Process::settle() {
  std::optional<uint64_t> before;
  for (Time deadline = Clock::now() + std::chrono::seconds(10); Clock::now() < deadline; usleep(50)) {
    std::lock_guard guard(lock_);
    if (!engine_) return true;
    Device& device = engine_->device();
    if (before && device.quietSteps() != *before) return true;
    if (!before) device.fabric().wake();
    before = device.quietSteps();
  }
  return false;
}

}  // namespace nic
