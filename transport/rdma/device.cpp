#include <errand/transport/rdma/device.h>

#include <errand/transport/base/text.h>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdlib>

namespace errand::detail {
namespace {

std::string resolved(const std::string& path) {
  char real[PATH_MAX];
  return realpath(path.c_str(), real) != nullptr ? concat(real, "/") : "";
}

bool changesPorts(ibv_event_type type) {
  return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_LID_CHANGE ||
         type == IBV_EVENT_PKEY_CHANGE || type == IBV_EVENT_SM_CHANGE || type == IBV_EVENT_GID_CHANGE ||
         type == IBV_EVENT_CLIENT_REREGISTER;
}

}  // namespace

Status makeNonBlocking(int descriptor) {
  const int flags = fcntl(descriptor, F_GETFL);
  if (flags < 0 || fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) != 0) return systemError("fcntl", errno);
  return {};
}

std::string firstLineOf(const std::string& path) {
  const Fd file = openDescriptor([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  char text[128];
  const ssize_t size = file ? ::read(file.get(), text, sizeof text) : 0;
  const std::string_view all(text, std::max<ssize_t>(size, 0));
  return std::string(trim(all.substr(0, all.find('\n'))));
}

Result<std::shared_ptr<Device>> Device::open(ibv_device* found, Poller* poller) {
  if (found->transport_type != IBV_TRANSPORT_IB)
    return Error(ErrorCode::Unimplemented, "it is neither InfiniBand nor RoCE");
  auto device = std::make_shared<Device>();
  device->name = ibv_get_device_name(found);
  device->context = createWithDescriptors<ibv_context>([&] { return ibv_open_device(found); });
  if (!device->context) return systemError("ibv_open_device", errno);
  if (const int error = ibv_query_device(device->context.get(), &device->attributes))
    return systemError("ibv_query_device", error);
  const std::string node = device->attribute("device/numa_node");
  std::from_chars(node.data(), node.data() + node.size(), device->numaNode);
  Status status = makeNonBlocking(device->context->async_fd);
  if (status && poller != nullptr) status = device->watch(*poller, device->context->async_fd, EPOLLIN);
  if (!status) return status.error();
  return device;
}

std::string Device::attribute(std::string_view file) const {
  return firstLineOf(concat(context->device->ibdev_path, "/", file));
}

size_t Device::closenessTo(const std::string& busAddress) {
  for (const auto& [address, levels] : closeness_) {
    if (address == busAddress) return levels;
  }
  const std::string folder = context->device->ibdev_path;
  const std::string own = resolved(folder + "/device");
  const std::string other =
      resolved(concat(folder.substr(0, folder.rfind("/class/")), "/bus/pci/devices/", lowerCase(busAddress)));
  const auto parting = std::ranges::mismatch(own, other).in1;
  size_t levels = 2 * std::count(own.begin(), parting, '/');
  // Between two root complexes, the NUMA node still tells.
  if (!other.empty() && firstLineOf(other + "numa_node") == concat(numaNode)) ++levels;
  return closeness_.emplace_back(busAddress, levels).second;
}

void Device::readEvents() {
  ibv_async_event event{};
  while (ibv_get_async_event(context.get(), &event) == 0) {
    changed |= changesPorts(event.event_type);
    if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
      lose(Error(ErrorCode::Disconnected, ibv_event_type_str(event.event_type)));
    } else if (listener != nullptr) {
      listener->onAsyncEvent(event);
    }
    ibv_ack_async_event(&event);
  }
  if (errno != EAGAIN && errno != EINTR) lose(systemError("reading its events", errno));
}

void Device::lose(const Error& error) {
  broken = true;
  // Once it has been removed, the descriptor is ready for ever. Older kernels then still read as EAGAIN.
  unwatch();
  if (listener != nullptr) listener->onDeviceLost(error);
}

}  // namespace errand::detail
