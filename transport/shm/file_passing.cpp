#include <errand/transport/shm/file_passing.h>

#include <errand/transport/base/codec.h>

#include <sys/socket.h>

namespace errand::detail {
namespace {

constexpr size_t kMaxPassedFiles = std::tuple_size_v<PassedFiles>;

struct MessageWithFiles : Immovable {
  explicit MessageWithFiles(Bytes bytes) : vector{const_cast<std::byte*>(bytes.data()), bytes.size()} {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }
  iovec vector;
  alignas(cmsghdr) char control[CMSG_SPACE(kMaxPassedFiles * sizeof(int))] = {};
  msghdr header{};
};

}  // namespace

ssize_t sendWithFiles(const Fd& socket, Bytes bytes, const Fd& first, const Fd& second) {
  int files[kMaxPassedFiles];
  size_t count = 0;
  if (first) files[count++] = first.get();
  if (second) files[count++] = second.get();

  MessageWithFiles message(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(count * sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), files, count * sizeof(int));
  message.header.msg_controllen = count > 0 ? CMSG_SPACE(count * sizeof(int)) : 0;
  return sendmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t receiveWithFiles(const Fd& socket, MutableBytes into, PassedFiles& files) {
  files = {};
  MessageWithFiles message(into);
  const ssize_t got = recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = got < 0 ? nullptr : CMSG_FIRSTHDR(&message.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    ByteReader reader(
        {reinterpret_cast<const std::byte*>(CMSG_DATA(rights)), rights->cmsg_len - CMSG_LEN(0)});
    for (Fd& file : files) file = Fd(reader.rest().empty() ? -1 : reader.read<int>());
  }
  return got;
}

}  // namespace errand::detail
