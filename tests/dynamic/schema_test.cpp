#define BOOST_TEST_MODULE dynamic
#include <capnp/serialize.h>
#include <support/checks.h>

#include <cstring>
#include <functional>

#include "compiled.h"

namespace errand::test {
namespace {

/// Loads the Depot after `change` has seen each declaration.
Status loadChanged(const std::function<void(std::string_view name, capnp::schema::Node::Builder)>& change) {
  const std::string bytes = compiled("depot");
  auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), bytes.data(), bytes.size());
  capnp::MallocMessageBuilder message;
  capnp::initMessageBuilderFromFlatArrayCopy(words, message);
  auto nodes = message.getRoot<capnp::schema::CodeGeneratorRequest>().getNodes();
  for (auto node : nodes) change(DynamicSchema::shortName(node), node);
  return thrownBy([&] { DynamicSchema(nodes.asReader()).interface("Depot"); });
}

}  // namespace

BOOST_AUTO_TEST_SUITE(schemas)

BOOST_AUTO_TEST_CASE(methods_have_their_own_annotations_and_those_of_their_interface) {
  using namespace std::chrono_literals;
  const DynamicInterface depot = loadSchema(compiled("depot")).interface("Depot");
  BOOST_TEST(depot.methods().size() == 9U);
  BOOST_TEST(depot.methods()[0].fullName() == "Counter.next");
  BOOST_TEST((depot.method("next").timeout() == 0s && depot.method("next").idempotent()));
  BOOST_TEST((depot.method("mirror").timeout() == 1h && !depot.method("mirror").idempotent()));
  BOOST_TEST((depot.method("stall").timeout() == 20ms && !depot.method("stall").reentrant()));
  BOOST_TEST(depot.method("Depot.linger").reentrant());
}

BOOST_AUTO_TEST_CASE(a_method_hides_an_inherited_one_and_an_ambiguous_name_is_refused) {
  const DynamicInterface diamond = loadSchema(compiled("family")).interface("Diamond");
  BOOST_TEST(diamond.method("root").fullName() == "Root.root");
  BOOST_TEST(diamond.method("hidden").fullName() == "Left.hidden");
  BOOST_TEST(diamond.method("Root.hidden").name() == "Root.hidden");
  BOOST_TEST(failed(thrownBy([&] { diamond.method("side"); }), ErrorCode::InvalidArgument,
                    "write Left.side or Right.side"));
}

BOOST_AUTO_TEST_CASE(types_are_found_by_name) {
  const DynamicSchema schema = loadSchema(compiled("depot"));
  for (const char* name : {"UInt8", "List(List(Order.Colour))", "Errand.Bulk", "Counter"})
    BOOST_TEST(schema.typeName(schema.type(name)) == name);
  const auto refused = [&](const char* name, const char* words) {
    return failed(thrownBy([&] { schema.interface(name); }), ErrorCode::InvalidArgument, words);
  };
  BOOST_TEST(refused("Depto", "did you mean \"Depot\""));
  BOOST_TEST(refused("Order", "Order is not an interface"));
  const DynamicSchema other = loadSchema(compiled("depot"));
  BOOST_TEST(failed(thrownBy([&] { other.interface(schema.type("Depot").asInterface()); }),
                    ErrorCode::InvalidArgument, "not of this schema"));
}

BOOST_AUTO_TEST_CASE(a_file_that_is_no_compiled_schema_is_refused) {
  const auto load = [](const std::string& bytes) { return thrownBy([&] { loadSchema(bytes); }); };
  BOOST_TEST(failed(load(""), ErrorCode::InvalidArgument, "capnp compile"));
  BOOST_TEST(failed(load("interface Foo {}"), ErrorCode::InvalidArgument, "capnp compile"));
  BOOST_TEST(failed(load(compiled("depot").substr(0, 800)), ErrorCode::InvalidArgument, "malformed"));
}

BOOST_AUTO_TEST_CASE(a_malformed_schema_is_refused) {
  using Declaration = capnp::schema::Node::Builder;
  const auto refused = [](std::string_view wanted, void (*change)(Declaration), std::string_view words) {
    const auto changeOne = [&](std::string_view name, Declaration node) {
      name == wanted ? change(node) : void();
    };
    return failed(loadChanged(changeOne), ErrorCode::InvalidArgument, words);
  };
  BOOST_TEST(succeeded(loadChanged([](std::string_view, Declaration) {})));
  const auto overflow = [](Declaration node) {
    node.getStruct().getFields()[0].getSlot().setOffset(1U << 29);
  };
  BOOST_TEST(refused("Order", overflow, "a field lies outside it"));
  const auto cycle = [](Declaration node) { node.getInterface().getSuperclasses()[0].setId(node.getId()); };
  BOOST_TEST(refused("Depot", cycle, "extends itself"));
  const auto badTime = [](Declaration node) { node.getAnnotations()[0].getValue().setText("soon"); };
  BOOST_TEST(refused("Depot", badTime, "Depot.mirror: $Errand.timeout"));
  const auto noPointer = [](Declaration node) {
    node.getInterface()
        .getSuperclasses()[0]
        .initBrand()
        .initScopes(1)[0]
        .initBind(1)[0]
        .initType()
        .setUint64();
  };
  BOOST_TEST(refused("Depot", noPointer, "argument is no pointer"));
  const auto clash = [](Declaration node) {
    node.setDisplayName(kj::str(node.getDisplayName().asReader(), "\x1b"));
  };
  BOOST_TEST(refused("Part", clash, "no identifier"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
