// The corners of the schema language: inheritance, nesting, imports, generics and awkward names.
#include "family.errand.h"
#include "generic.errand.h"
#include "names.errand.h"
#include "shapes/deep/solid.errand.h"
#include "shapes/tag.errand.h"
#include "two_nodes.h"

namespace {

using namespace idl::generic;
using capnp::Data;
using capnp::Text;
using errand::Ref;
using errand::Task;
namespace names = idl::errand::detail;

template <class Call>
Task<> answer(Call call, const char* who) {
  call.results().setWho(who);
  co_return;
}

template <class Call>
Task<> echoValue(Call call) {
  call.results().setValue(call.params().getValue());
  co_return;
}

struct Gem final : DiamondActor {
  Task<> root(RootCall call) override { return answer(call, "Root.root"); }
  Task<> hidden(RootActor::HiddenCall call) override { return answer(call, "Root.hidden"); }
  Task<> hidden(LeftActor::HiddenCall call) override { return answer(call, "Left.hidden"); }
  Task<> side(LeftActor::SideCall call) override { return answer(call, "Left.side"); }
  Task<> side(RightActor::SideCall call) override { return answer(call, "Right.side"); }
};

struct Importer final : ImportedActor {
  Task<> tag(TagCall call) override { return answer(call, "tag"); }
  Task<> save(SaveCall call) override {
    call.results().setSturdyRef(call.params().getSealFor().getWho());
    co_return;
  }
};

struct Nested final : OuterInnerInnermostActor {
  Task<> inner(InnerCall call) override { return answer(call, "inner"); }
};

struct Renamed final : AfterNewActor {
  Task<> renamed(RenamedCall call) override { return answer(call, "renamed"); }
};

struct Words final : TextCellActor {
  Task<> swap(SwapCall call) override { return echoValue(call); }
  Task<> boxed(BoxedCall call) override { return echoValue(call); }
  Task<> echo(EchoCall call) override {
    call.results().getValue().set(call.params().getValue());
    co_return;
  }
  Task<> feed(FeedCall) override { co_return; }
};

struct Seeker final : TableCursorActor<Text, Data> {
  Task<> seek(SeekCall call) override {
    call.results().setValue(call.params().getKey().asBytes());
    co_return;
  }
  Task<> swap(SwapCall call) override { return echoValue(call); }
};

struct Awkward final : names::NamesActor {
  Task<> delete_(DeleteCall call) override { return answer(call, "delete"); }
  Task<> requires_(RequiresCall call) override { return answer(call, "requires"); }
  Task<> errno_(ErrnoCall call) override { return answer(call, "errno"); }
  Task<> assert_(AssertCall call) override { return answer(call, "assert"); }
  Task<> linux_(LinuxCall call) override { return answer(call, "linux"); }
  Task<> as(AsCall call) override { return answer(call, "as"); }
  Task<> connection(ConnectionCall call) override { return answer(call, "connection"); }
  Task<> call(CallCall call) override { return answer(call, "call"); }
  Task<> node(NodeCall call) override {
    return answer(call, Actor::node().gauges().actors == 1 ? "node" : "");
  }
};

template <class Interface>
constexpr bool kHasSide = requires(Ref<Interface> ref) {
  ref.sideRequest();
};

template <class Actor, class Interface>
constexpr bool kImplements =
    std::is_same_v<typename Actor::Implements, Interface> && !std::is_abstract_v<Actor>;

static_assert(kHasSide<Left> && !kHasSide<Diamond>);
static_assert(kImplements<Film_Actor, Film> && kImplements<TopLevelActor, TopLevel> &&
              kImplements<Top_Level_Actor, Top::Level> && kImplements<A_BC_Actor, A::BC> &&
              kImplements<ABCActor, AB::C>);
static_assert(std::is_base_of_v<LateActor, EarlyActor>);
static_assert(kImplements<CellActor<>, Cell<>> && kImplements<TableIndexActor<Text>, Table<Text>::Index> &&
              kImplements<ShadowActor<>, Shadow<>> && kImplements<names::CallActor<Text>, names::Call<Text>>);
static_assert(std::is_base_of_v<TableCursorActor<Text, capnp::List<int16_t>>, RowsActor> &&
              std::is_base_of_v<CellActor<Box<Text>>, RowsActor> &&
              std::is_base_of_v<TableCursorActor<Text, Data>, TableIndexActor<Text>> &&
              std::is_base_of_v<CellActor<>, UnboundActor> &&
              std::is_base_of_v<CellActor<Data>, TwiceActor> &&
              std::is_base_of_v<CellActor<capnp::List<capnp::List<Table<Text>::Order>>>, OrdersActor>);
static_assert(
    std::is_same_v<decltype(Ref<Cell<Text>>().reboxRequest<Data>()), errand::Request<Box<Data>, Box<Text>>>);
static_assert(
    std::is_same_v<decltype(Ref<TextCell>().reboxRequest<Data>()), errand::Request<Box<Data>, Box<Text>>>);

}  // namespace

BOOST_FIXTURE_TEST_SUITE(language, TwoNodes)

BOOST_AUTO_TEST_CASE(methods_of_one_name_in_a_diamond_stay_distinct) {
  const Ref<Diamond> gem = serve<Gem>();
  BOOST_TEST(who(gem.rootRequest()) == "Root.root");
  BOOST_TEST(who(gem.hiddenRequest()) == "Left.hidden");
  BOOST_TEST(who(Ref<Right>(gem).hiddenRequest()) == "Root.hidden");
  BOOST_TEST(who(Ref<Left>(gem).sideRequest()) == "Left.side");
  BOOST_TEST(who(Ref<Right>(gem).sideRequest()) == "Right.side");
}

BOOST_AUTO_TEST_CASE(superclasses_come_from_any_imported_file) {
  const auto imported = serve<Importer>();
  BOOST_TEST(who(Ref<idl::shapes::Solid>(imported).tagRequest()) == "tag");
  const auto save = [&](auto request) {
    request.initSealFor().setWho("owner");
    BOOST_TEST(call(request)->getSturdyRef().cStr() == "owner");
  };
  save(imported.saveRequest());
  save(Ref<capnp::Persistent<Text, idl::shapes::Tag>>(imported).saveRequest());
}

BOOST_AUTO_TEST_CASE(nested_and_renamed_interfaces_are_callable) {
  BOOST_TEST(who(serve<Nested>().innerRequest()) == "inner");
  BOOST_TEST(who(serve<Renamed>().renamedRequest()) == "renamed");
}

BOOST_AUTO_TEST_CASE(generic_interfaces_and_methods_keep_their_types) {
  const auto exercise = [&](auto cell) {
    const auto roundTrip = [&](auto request) {
      request.setValue("text");
      BOOST_TEST(call(request)->getValue().cStr() == "text");
    };
    roundTrip(cell.swapRequest());
    roundTrip(cell.boxedRequest());
    roundTrip(cell.template echoRequest<Text>());
    BOOST_TEST(call(cell.feedRequest()).ok());
  };
  const Ref<TextCell> words = serve<Words>();
  exercise(words);
  exercise(Ref<Cell<Text>>(words));
  BOOST_TEST(failsAs(errand::ErrorCode::Unimplemented, words.sameRequest()));
}

BOOST_AUTO_TEST_CASE(an_interface_in_a_generic_struct_takes_its_parameters) {
  const Ref<Table<Text>::Cursor<Data>> cursor = serve<Seeker>();
  auto seek = cursor.seekRequest();
  seek.setKey("key");
  BOOST_TEST(call(seek)->getValue().size() == 3);
  auto swap = cursor.swapRequest();
  swap.initValue().setValue("boxed");
  BOOST_TEST(call(swap)->getValue().getValue().cStr() == "boxed");
}

BOOST_AUTO_TEST_CASE(keywords_macros_and_the_runtimes_names_can_name_methods) {
  const auto awkward = serve<Awkward>();
  BOOST_TEST(who(awkward.deleteRequest()) == "delete");
  BOOST_TEST(who(awkward.requiresRequest()) == "requires");
  BOOST_TEST(who(awkward.errnoRequest()) == "errno");
  BOOST_TEST(who(awkward.assertRequest()) == "assert");
  BOOST_TEST(who(awkward.linuxRequest()) == "linux");
  BOOST_TEST(who(awkward.asRequest()) == "as");
  BOOST_TEST(who(awkward.connectionRequest()) == "connection");
  BOOST_TEST(who(awkward.callRequest()) == "call");
  BOOST_TEST(who(awkward.nodeRequest()) == "node");
  BOOST_TEST(awkward.connection().has_value());
}

BOOST_AUTO_TEST_SUITE_END()
