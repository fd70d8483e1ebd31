#pragma once

#include <errand/rpc/node.h>

namespace errand {

namespace detail {
class Group;
class GroupMember;
}  // namespace detail

/// Nodes that each run on a thread of their own, behind one address. Connections are dealt to them in turn,
/// unless they are for a reference to one member's actor. Calls between members do not enter the kernel.
class NodeGroup : detail::Immovable {
 public:
  /// A node's place in its group. It is a value, for use on that node's thread while the node exists.
  class Member {
   public:
    explicit Member(detail::GroupMember& member) : member_(&member) {}

    /// The group runs it and destroys it: `Node::stop` has no lasting effect.
    Node& node() const;
    size_t index() const;
    size_t groupSize() const;

    /// A reference to what the member at `index` publishes as `name`. It cannot be printed or sent on, as one
    /// from `Local::ref` or `Actor::self` can.
    template <class Interface>
    Ref<Interface> connect(size_t index, std::string_view name) const {
      return connectAny(index, name).as<Interface>();
    }

   private:
    AnyRef connectAny(size_t index, std::string_view name) const;
    detail::GroupMember* member_;
  };

  /// Starts `size` threads, each of which makes a node, calls `setUp`, and runs the node. The calls overlap,
  /// and this returns when all have. If one throws, the group is stopped and this rethrows. `address` is as
  /// for `Node::listen`; with an empty one the group does not listen.
  NodeGroup(size_t size, std::string_view address, const std::function<void(Member)>& setUp,
            const Options& options = {});
  /// Not on the thread of a member.
  ~NodeGroup();

  // These five are safe from any thread.
  size_t size() const;
  /// With the real port, if that was 0.
  const std::string& address() const;
  Poster poster(size_t index) const;
  /// As `Node::setCredentials`, which on any member also sets them for all. Each member takes them in its
  /// next turn, before anything that is posted to it later.
  Status setCredentials(const Credentials& credentials);
  /// The current ones. `setCredentials(credentials())` reads the same files again.
  Credentials credentials() const;

  /// As `Node::serveAdmin`, run by the first member. It blocks, and is for any thread but a node's.
  std::string serveAdmin(std::string_view address, const AdminOptions& options = {});

  // These two block, and are for any thread but the members' own.
  /// As `Node::drain` on every member, and then `stop`. Members serve each other until all are done.
  Status drain(SaturatingDuration timeout = std::chrono::seconds(30));
  /// Destroys the nodes, which ends their calls, and joins the threads. It waits for no peer.
  void stop();

 private:
  const std::unique_ptr<detail::Group> group_;
};

}  // namespace errand
