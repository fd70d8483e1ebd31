// A schema's types, with all that converting a value needs worked out once.
#pragma once

#include <errand/rpc/dynamic_schema.h>
#include <errand/rpc/python/objects.h>

#include <capnp/any.h>

#include <bit>
#include <optional>
#include <unordered_map>
#include <vector>

namespace errand::python {

static_assert(std::endian::native == std::endian::little, "scalars are copied as they lie in a message");

using Which = capnp::schema::Type::Which;
class Schema;
class Type;

/// Has `AnyStruct::as` give the layout beneath. DynamicStruct is slower, and takes no List(Capability).
struct RawStruct {
  using Reader = capnp::_::StructReader;
  using Builder = capnp::_::StructBuilder;
  struct _capnpPrivate {
    struct IsStruct;
  };
};

/// Python names, each with an index. One that is a keyword also goes by its name with `_` after it.
class Names {
 public:
  void add(std::string_view name);
  /// -1 if it is not there.
  ptrdiff_t find(py::handle name) const;
  /// As Python code writes it.
  const py::object& operator[](size_t index) const { return spelt_[index]; }
  size_t size() const { return spelt_.size(); }
  /// `"name"; did you mean "other"?`
  std::string unknown(py::handle name, std::string_view prefix = {}) const;

 private:
  py::dict indexes_;
  std::vector<py::object> spelt_;
};

struct Field {
  static constexpr uint16_t kNoUnion = capnp::schema::Field::NO_DISCRIMINANT;

  std::string name;
  Type* type;
  uint16_t discriminant;
  bool group;
  /// In units of its own size.
  uint32_t offset = 0;
  uint64_t defaultBits = 0;
  capnp::_::PointerReader defaultPointer{};
};

struct Method {
  DynamicMethod dynamic;
  Type* params;
  Type* results;
  bool streaming;
};

/// What a struct, an enum or an interface declares. `names` goes with whichever vector is in use.
struct Declared {
  Names names;
  std::vector<Field> fields;
  capnp::_::StructSize size{0, 0};
  /// In 16-bit units, if it has a union.
  std::optional<uint32_t> discriminantOffset;
  std::vector<py::object> enumerants;
  std::vector<Method> methods;
  std::optional<DynamicInterface> interface;
  /// Of the interface, and of all that it extends.
  std::vector<uint64_t> lineage;
};

class Type {
 public:
  Type(Schema& schema, capnp::Type raw);

  /// Keeps the schema alive.
  std::shared_ptr<Type> share();
  std::string name() const;
  /// Of a struct, an enum or an interface.
  uint64_t id() const;
  const Declared& declared() { return declared_ ? *declared_ : declare(); }
  Type& element();
  /// Whether it has no bulk field and no reference at any depth, so that a value can be copied as it lies.
  bool isPlain();
  /// Whether a value of `other`, which may be of another schema, can stand for one of this type.
  bool accepts(Type& other);

  Schema& schema;
  const capnp::Type raw;
  const Which which;
  const bool bulk;
  const bool pointer;
  /// Of a value that is no pointer.
  const uint8_t bits;

 private:
  const Declared& declare();

  std::unique_ptr<Declared> declared_;
  Type* element_ = nullptr;
  std::optional<bool> plain_;
};

/// Used under the GIL.
class Schema : public Held, public std::enable_shared_from_this<Schema> {
 public:
  explicit Schema(DynamicSchema loaded) : dynamic(std::move(loaded)) {}
  Type& operator[](capnp::Type raw) { return types_.try_emplace(raw, *this, raw).first->second; }

  const DynamicSchema dynamic;

 private:
  struct Hash {
    size_t operator()(capnp::Type type) const { return type.hashCode(); }
  };
  std::unordered_map<capnp::Type, Type, Hash> types_;
};

struct TypeObject : Boxed {
  std::shared_ptr<Type> type;
};

/// A default or a constant, in the form that its type has.
uint64_t bitsOf(capnp::schema::Value::Reader value);
capnp::_::PointerReader pointerOf(capnp::schema::Value::Reader value);
/// How a list holds values of this type.
capnp::ElementSize elementSizeOf(const Type& type);
/// As in Python's `struct` module, or null if the type is no number.
const char* formatOf(const Type& type);

void bindSchemas(py::module_& module);

}  // namespace errand::python
