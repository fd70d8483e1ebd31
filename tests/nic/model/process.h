#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine.h"

struct ib_uverbs_ioctl_hdr;

namespace nic {

/// The model as the threads of a client meet it. The engine exists while a context is open.
/// Functions named for system calls return -1 and set errno as those do.
class Process final : Device::EventRegistry {
 public:
  static Process& instance();

  /// Whether `fd` may be one that the model handed out. Takes no lock, and is safe in a signal handler.
  static bool mayOwn(int fd);

  bool isDevice(int fd);
  bool isEventQueue(int fd);

  int open(const char* directory, uint8_t card);
  ssize_t write(int fd, Bytes bytes);
  int ioctl(int fd, ib_uverbs_ioctl_hdr& header);
  ssize_t read(int fd, std::span<uint8_t> to);

  /// Destroys what stands behind a descriptor that is about to be closed.
  void release(int fd);

  /// What a provider would allow on that context.
  uint64_t maxInlineBytes(int fd);

  /// See control.h.
  bool set(uint64_t context, const char* name, const char* value);
  bool counter(const char* name, uint64_t& value);
  int failQp(uint64_t context, uint32_t qpNumber);
  bool settle();

 private:
  Process();

  std::shared_ptr<EventQueue> openEvents(EventQueue::Kind kind) override;
  std::shared_ptr<EventQueue> findEvents(int fd) override;
  template <typename Request, typename Source>
  int execute(int fd, Source& source);
  Context* findContext(int fd);
  bool isInherited(int fd) const;
  std::vector<Context*> select(uint64_t serial);
  void afterFork();

  ModelLock lock_;
  pid_t pid_;
  std::unique_ptr<Engine> engine_;
  std::map<int, std::shared_ptr<EventQueue>> eventQueues_;

  // What a parent had at the fork. Its engines have no thread here, and are kept only for leak checkers.
  std::map<int, ino_t> inheritedContexts_;
  std::vector<Engine*> inheritedEngines_;
};

}  // namespace nic
