#include <errand/transport/shm/file_passing.h>

#include <errand/transport/base/codec.h>

#include <sys/socket.h>

namespace errand::detail {
namespace {

struct MessageWithFile : Immovable {
  explicit MessageWithFile(Bytes bytes) : vector{const_cast<std::byte*>(bytes.data()), bytes.size()} {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }
  iovec vector;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))] = {};
  msghdr header{};
};

}  // namespace

ssize_t sendWithFile(const Fd& socket, Bytes bytes, const Fd& file) {
  MessageWithFile message(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  const int descriptor = file.get();
  rights->cmsg_len = CMSG_LEN(sizeof descriptor);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  message.header.msg_controllen = file ? CMSG_SPACE(sizeof descriptor) : 0;
  return sendmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t receiveWithFile(const Fd& socket, MutableBytes into, Ancillary& ancillary) {
  ancillary = {};
  MessageWithFile message(into);
  const StandardDescriptorGuard guard;
  const ssize_t got = recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (got < 0) return got;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message.header); part != nullptr;
       part = CMSG_NXTHDR(&message.header, part)) {
    ByteReader reader({reinterpret_cast<const std::byte*>(CMSG_DATA(part)), part->cmsg_len - CMSG_LEN(0)});
    if (part->cmsg_type == SCM_CREDENTIALS) ancillary.sender = reader.read<ucred>().pid;
    // Any further ones are closed.
    while (part->cmsg_type == SCM_RIGHTS && !reader.rest().empty()) {
      if (Fd file(reader.read<int>()); !ancillary.file) ancillary.file = std::move(file);
    }
  }
  return got;
}

}  // namespace errand::detail
