// Python values into a message.
#pragma once

#include <errand/rpc/python/memory.h>
#include <errand/rpc/python/values.h>

namespace errand::python {

/// Converting runs Python code, which can do anything. A wrong value throws a Mistake that has its path.
class Writer {
 public:
  /// The fields of one struct, as they are given.
  class Fields {
   public:
    Fields(Writer& writer, Type& type, capnp::_::StructBuilder builder)
        : writer_(writer), declared_(type.declared()), builder_(builder) {}

    void set(size_t index, py::handle value);
    /// Returns its index.
    size_t set(py::handle name, py::handle value);

   private:
    void setBits(uint64_t offset, unsigned bits, uint64_t value);

    Writer& writer_;
    const Declared& declared_;
    capnp::_::StructBuilder builder_;
    const Field* chosen_ = nullptr;
  };

  /// Into a message of this core, under its lock. `subject` starts each error, and must outlast this.
  Writer(const std::shared_ptr<Core>& core, std::string_view subject) : core_(core), subject_(subject) {}
  virtual ~Writer() = default;

  /// From a dict, a dataclass or a Struct.
  void writeStruct(Type& type, capnp::_::StructBuilder builder, py::handle value);
  [[noreturn]] void refuse(Mistake::Kind kind, const std::string& problem) const;

 protected:
  /// `memory` is null for a field that is passed on.
  virtual capnp::DynamicStruct::Reader attach(std::shared_ptr<Memory> memory, IncomingBulk* forwarded) = 0;
  virtual void writeBulk(capnp::_::StructBuilder builder, py::handle value);
  virtual void writeReference(capnp::_::PointerBuilder pointer, py::handle value);

 private:
  /// One step of the path, for as long as the value there is being written.
  class Step;

  std::string path() const;
  [[noreturn]] void refuseType(const Type& wanted, py::handle value) const;
  uint64_t toBits(Type& type, py::handle value) const;
  uint64_t toInteger(const Type& type, py::handle value) const;
  void writePointer(Type& type, capnp::_::PointerBuilder pointer, py::handle value);
  void writeText(capnp::_::PointerBuilder pointer, py::handle value) const;
  void writeData(Type& type, capnp::_::PointerBuilder pointer, py::handle value) const;
  void writeList(Type& type, capnp::_::PointerBuilder pointer, py::handle value);
  bool writeArray(Type& element, capnp::_::PointerBuilder pointer, py::handle value) const;
  void writeElement(Type& element, capnp::_::ListBuilder& list, uint32_t index, py::handle value);
  void writeAny(Type& type, capnp::_::PointerBuilder pointer, py::handle value);
  uint32_t checkedSize(size_t size) const;
  /// Whether a value that was read can be copied as it lies, with the fields that this schema does not know.
  template <class Object>
  bool isCopiable(Type& type, const Object& value) const;

  const std::shared_ptr<Core>& core_;
  const std::string_view subject_;
  const Step* step_ = nullptr;
};

/// An errand.Struct in a message of its own.
py::object buildStruct(Type& type, py::handle fields);

// In actors.cpp.
/// The interface of an errand.Actor, or null if it is none.
Type* interfaceOfActor(py::handle object);
/// Under the lock. Spawns it as an owned actor, unless the node has it already.
AnyRef referenceToActor(const std::shared_ptr<Core>& core, py::handle object);

}  // namespace errand::python
