#pragma once

#include <memory>

#include "capabilities.h"
#include "device_memory.h"
#include "doorbell.h"
#include "queue_pair.h"
#include "settings.h"
#include "table.h"
#include "umem.h"

namespace nic {

class Device;
class Method;

/// libibverbs passes relaxed ordering on only to a kernel that takes ioctls, so the model notes it on the
/// way.
inline thread_local bool wantsRelaxedOrdering = false;

/// One opening of a card: the objects made through it, and the commands that make them.
class Context {
 public:
  Context(Device& device, uint8_t card, int fd);
  Context(const Context&) = delete;

  /// Throws Refusal where the kernel would fail the command.
  void execute(Command& command);
  void execute(Method& method);

  /// Looks at the doorbells and runs the queue pairs. Says whether there was anything to do.
  bool step(Time now, Time& wakeAt);

  /// Shows the client its new completions, and raises the events that they call for.
  void publish();

  /// As Settings::set(), and tells the client when the port changes.
  bool set(std::string_view name, std::string_view value);

  /// See nicModelFailQp().
  int failQps(uint32_t number);

  Device& device() const { return device_; }
  const Port& port() const { return port_; }
  /// As they were when it was opened.
  const std::vector<uint16_t>& partitions() const { return partitions_; }
  Settings& settings() { return settings_; }
  EventQueue& asyncEvents() const { return *asyncEvents_; }

  /// Counts from 1 in the order opened; 0 until the client has finished opening it.
  uint64_t serial() const { return serial_; }

 private:
  void open(Command& command);
  void createDomain(Command& command);
  void registerMemory(Command& command);
  void deregisterMemory(Command& command);
  void createAddress(Command& command);
  void createCq(Command& command, const ib_uverbs_ex_create_cq& request);
  void createTagSrq(Command& command);
  void createSrq(Command& command, const ib_uverbs_create_srq& request, std::unique_ptr<TagList> tags);
  void modifySrq(Command& command);
  void createQp(Command& command);
  void modifyQp(Command& command);
  void allocateDeviceMemory(Method& method);
  void registerDeviceMemory(Method& method);
  void executeDevx(Method& method);
  void pinForDevx(Method& method);
  void createDevxObject(Method& method);
  void modifyDevxObject(Method& method);
  void destroyDevxObject(uint32_t handle);
  void subscribe(Method& method);
  std::shared_ptr<SharedReceiveQueue> makeSharedQueue(Bytes queue, std::unique_ptr<TagList> tags, bool forDc);
  std::shared_ptr<SharedReceiveQueue> makeRmp(Bytes context);
  std::shared_ptr<SharedReceiveQueue> makeXrq(Bytes context);
  std::shared_ptr<QueuePair> makeQp(Bytes in);
  std::shared_ptr<QueuePair> makeDct(Bytes context);
  const std::shared_ptr<SharedReceiveQueue>& sharedQueueNumbered(uint32_t number) const;
  void registerDmaBuf(Method& method);
  uint32_t addRegion(uint32_t domain, const Domain::Region& region);
  void createWindow(Command& command);
  void createIndirectKey(Method& method);
  uint32_t addIndirect(uint32_t domain, uint32_t maxEntries, bool throughDevx);
  void removeIndirect(uint32_t handle);

  Device& device_;
  const Port& port_;
  const std::vector<uint16_t> partitions_;
  Settings settings_;
  uint64_t serial_ = 0;
  uint32_t lastHandle_ = 0;

  // Each of these may refer to those above it.
  Doorbells doorbells_;
  std::shared_ptr<EventQueue> asyncEvents_;
  std::vector<std::shared_ptr<EventQueue>> devxEvents_;
  MemoryWindow window_;
  Table<DeviceMemory> deviceMemory_;
  Table<Umem> umems_;
  Table<Domain> domains_;
  Table<Domain> regions_;    // The domain of each. A region's handle is its key.
  Table<Domain> indirect_;   // The same for windows and indirect keys, by the key that they had first.
  Table<Domain> addresses_;  // The domain of each.
  Table<CompletionQueue> cqs_;
  Table<SharedReceiveQueue> srqs_;
  Table<QueuePair> qps_;
};

}  // namespace nic
