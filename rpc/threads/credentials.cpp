// Replacing a node's credentials, and showing those that it has now.
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/threads/group_member.h>

namespace errand {

Status Node::setCredentials(const Credentials& credentials) {
  core_.loop().requireOwnProcess();
  if (detail::GroupMember* member = detail::groupMemberOf(core_)) return member->setCredentials(credentials);
  return core_.engine().setCredentials(credentials);
}

const Options& Node::options() const {
  if (detail::GroupMember* member = detail::groupMemberOf(core_)) member->updateCredentials();
  return core_.loop().options();
}

}  // namespace errand
