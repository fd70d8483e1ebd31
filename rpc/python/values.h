// Messages as Python sees them. readers.cpp converts from them, a field at a time, and writer.cpp to them.
#pragma once

#include <errand/rpc/python/core.h>
#include <errand/rpc/python/types.h>

#include <capnp/message.h>

#include <map>
#include <set>

namespace errand::python {

/// Keeps valid all that readers of it point to. It came from a peer, or Python built it, or it is a schema's
/// constant.
struct Content {
  struct Received {
    std::optional<DynamicReply> reply{};
    std::optional<DynamicCall> call{};
    /// Those that have been read, by where their fields lie.
    std::map<const void*, IncomingBulk> bulks{};
  };
  /// It has no node, so its bulk fields and references only stand for the objects that were given.
  struct Built {
    capnp::MallocMessageBuilder message{32};
    /// By slot, less one.
    std::vector<py::object> bulks;
    std::map<const capnp::ClientHook*, py::object> references;
  };

  /// Null unless it was received.
  Core* core() const { return received ? received->core().get() : nullptr; }
  /// A forked child does not inherit large messages.
  void requireReadable() const {
    if (received) received->core()->requireOwnProcess();
  }

  std::shared_ptr<Schema> schema;
  std::optional<Owned<Received>> received{};
  std::unique_ptr<Built> built{};
  /// Those of the types that its pointers have been cast to.
  std::set<std::shared_ptr<Schema>> otherSchemas{};
};

using ContentPtr = std::shared_ptr<Content>;
ContentPtr makeContent(Schema& schema, const std::shared_ptr<Core>& core, Content::Received received);

struct StructObject : Boxed {
  ContentPtr content;
  Type& type;
  capnp::_::StructReader reader;
};

struct ListObject : Boxed {
  ContentPtr content;
  Type& type;
  capnp::_::ListReader reader;
};

struct AnyPointerObject : Boxed {
  ContentPtr content;
  capnp::_::PointerReader reader;
};

struct BulkObject : Boxed {
  ContentPtr content;
  IncomingBulk& bulk;
  uint64_t sizeBytes;
};

struct RefObject : Boxed {
  Owned<AnyRef> ref;
  std::shared_ptr<Type> type;
};

/// Under the lock. An empty reference is None.
py::object makeRef(const std::shared_ptr<Core>& core, AnyRef ref, Type& type);

py::object readScalar(Type& type, uint64_t bits);
py::object readPointer(const ContentPtr& content, Type& type, capnp::_::PointerReader pointer);
/// Whether it is in no union, or is the member that is set.
bool isChosen(const Declared& declared, const Field& field, const capnp::_::StructReader& reader);
/// Whether it is a pointer that has not been set.
bool isNull(const Field& field, const capnp::_::StructReader& reader);
py::object readField(const ContentPtr& content, const Field& field, const capnp::_::StructReader& reader);
py::object readElement(const ContentPtr& content, Type& element, const capnp::_::ListReader& list,
                       uint32_t index);

void bindReaders(py::module_& module);
void bindBulk(py::module_& module);
void bindRefs(py::module_& module);

}  // namespace errand::python
