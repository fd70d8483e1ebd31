"""Every Cap'n Proto type, both ways, checked against what C++ makes of it."""
import array
import collections.abc
import dataclasses
import re
import tracemalloc

import numpy
import pytest

import errand
from rig import HERE, extras, schema, serving
from server import Tally

DEFAULTS = {
    "nothing": None, "flag": True, "int8": -8, "int16": 0, "int32": 0, "int64": -64, "uint8": 0, "uint16": 0,
    "uint32": 32, "uint64": 0, "float32": 1.5, "float64": 0.0, "text": "default", "data": b"", "colour": "green",
    "point": None, "flags": [], "shorts": [1, 2], "doubles": [], "texts": [], "colours": [], "points": [], "matrix": [],
    "voids": [], "loose": None, "size": {"width": 0, "height": 3}, "boxed": None, "next": None, "from_": "",
}
SAMPLE = {
    "flag": False, "int8": -2**7, "int16": -2**15, "int32": -2**31, "int64": -2**63, "uint8": 2**8 - 1,
    "uint16": 2**16 - 1, "uint32": 2**32 - 1, "uint64": 2**64 - 1, "float32": -0.25, "float64": 1e100, "text": "text",
    "data": b"\x00\xff", "colour": "blue", "point": {"x": -1, "y": 2}, "flags": [True, False, True],
    "shorts": [-1, 0, 1], "doubles": [0.5], "texts": ["a", ""], "colours": ["blue", "red"],
    "points": [{"x": 1, "y": 7}, {"x": 0, "y": 0}], "matrix": [[1], [], [2, 3]], "voids": [None, None],
    "shelf": {"row": 4, "column": -5}, "size": {"width": 9, "height": 10}, "boxed": {"value": "inside"},
    "next": {"label": "last"}, "from_": "keyword",
}


def test_what_python_writes_is_what_cpp_reads(native):
    for value in (SAMPLE, schema.Everything(**SAMPLE), schema.sample):
        reply = native.describe(value)
        assert reply.text == reply.sample


def test_what_cpp_writes_is_what_python_reads(native):
    value = errand.to_dict(native.mirror(schema.sample).value)
    assert value.pop("next")["label"] == "last"
    assert value == {"nothing": None, **{name: item for name, item in SAMPLE.items() if name != "next"}}


def test_defaults(native):
    value = native.mirror().value
    assert value == DEFAULTS
    assert (value.point.x, value.point.y, value.next.next.text) == (1, 7, "default")
    assert not errand.has(value, "text")
    assert errand.has(schema.Everything(text=""), "text")


def test_unions():
    assert [errand.which(schema.Everything(**given)) for given in ({}, {"label": None}, {"shelf": {}})] == [
        "loose", "label", "shelf"]
    assert errand.which(schema.Point()) is None
    with pytest.raises(AttributeError, match="Everything.label is not the member of its union that is set; shelf is"):
        schema.sample.label


def test_enums_and_keywords(native):
    assert schema.Colour.blue == "blue"
    assert native.mirror({"colour": 2}).value.colour == "blue"
    assert native.mirror({"colour": 999}).value.colour == 999
    assert schema.Everything(**{"from": "a"}).from_ == schema.Everything(from_="a")["from"] == "a"


def test_text_that_is_not_utf8_survives(native):
    for text in ("é€😀", "a\0b", b"\xff".decode(errors="surrogateescape")):
        assert native.mirror({"text": text}).value.text == text


def test_lists_are_sequences(native):
    shorts = schema.sample.shorts
    assert isinstance(shorts, collections.abc.Sequence)
    assert (len(shorts), shorts[-1], shorts[::-1], 0 in shorts, shorts.index(1)) == (3, 1, [1, 0, -1], True, 2)
    for index in (3, -4, 2**70):
        with pytest.raises(IndexError):
            shorts[index]
    assert numpy.asarray(shorts).dtype == numpy.int16
    assert numpy.asarray(schema.Everything().doubles).shape == (0,)
    given = [numpy.arange(6, dtype=kind)[::2] for kind in ("i2", ">i2", "i8")]
    for each in (*given, array.array("h", [0, 2, 4]), range(0, 6, 2), (2 * i for i in range(3))):
        assert native.mirror({"shorts": each}).value.shorts == [0, 2, 4]
    assert schema.Everything(matrix=[b"ab"], flags=numpy.array([True])).matrix == [[97, 98]]


def test_a_struct_takes_dataclasses_and_named_tuples():
    for kind in (dataclasses.make_dataclass("P", ["y", "x"]), collections.namedtuple("P", "y x")):
        assert schema.Everything(point=kind(1, 2)).point == schema.Point(x=2, y=1)
    assert isinstance(schema.sample.point, schema.Point) and not isinstance(schema.sample, schema.Point)
    assert repr(schema.Point(x=3)) == "Point(x=3, y=7)"


def test_a_large_message_is_read_lazily(native):
    reply = native.mirror({"doubles": numpy.arange(2_000_000.0), "data": bytes(8 << 20)})
    tracemalloc.start()
    try:
        assert reply.value.doubles[1_999_999] == 1_999_999
        assert tracemalloc.get_traced_memory()[1] < 10_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("value, kind, message", [
    ({"point": {"z": 1}}, TypeError, 'there is no field "value.point.z"'),
    ({"colur": "red"}, TypeError, 'there is no field "value.colur"; did you mean "colour"?'),
    ({"colours": ["red", "gren"]}, ValueError, 'value.colours.1: there is no enumerant "gren"; did you mean "green"?'),
    ({"points": [{}, {"x": "1"}]}, TypeError, "value.points.1.x: expected Int32, got str"),
    ({"uint8": 256}, ValueError, "value.uint8: expected UInt8, got 256"),
    ({"uint64": -1}, ValueError, "value.uint64: expected UInt64, got -1"),
    ({"int8": -129}, ValueError, "value.int8: expected Int8, got -129"),
    ({"int64": 10**5000}, ValueError, "value.int64: expected Int64, got a far larger number"),
    ({"int32": 1.0}, TypeError, "value.int32: expected Int32, got float"),
    ({"int32": None}, TypeError, "value.int32: expected Int32, got None"),
    ({"float32": 1e100}, ValueError, "value.float32: expected Float32, got 1e+100"),
    ({"flag": 1}, TypeError, "value.flag: expected Bool, got int"),
    ({"text": b"x"}, TypeError, "value.text: expected Text, got bytes"),
    ({"text": "\ud800"}, ValueError, "value.text: the text has a lone surrogate"),
    ({"data": "x"}, TypeError, "value.data: expected Data, got str"),
    ({"texts": "ab"}, TypeError, "value.texts: expected List(Text), got str"),
    ({"shorts": numpy.array([70000])}, ValueError, "value.shorts.0: expected Int16, got 70000"),
    ({"point": schema.sample}, TypeError, "value.point: expected Point, got Everything"),
    ({"boxed": {"value": 1}}, TypeError, "value.boxed.value: expected Text, got int"),
    ({"boxed": schema.Box[bytes]()}, TypeError, "value.boxed: expected Box(Text), got Box(Data)"),
    ({"label": "", "shelf": {}}, ValueError, "value: label and shelf are in one union"),
], ids=lambda given: given if isinstance(given, str) else "")
def test_a_wrong_value_is_refused_with_its_path(native, value, kind, message):
    with pytest.raises(kind, match=re.escape("Service.mirror: " + message)) as caught:
        native.mirror(value)
    assert isinstance(caught.value, errand.InvalidArgument)
    assert caught.value.delivery == errand.Delivery.NOT_DELIVERED


def test_a_wrong_name_gets_the_nearest_match(native):
    for act, kind, message in [
        (lambda: native.miror, errand.Unimplemented, 'no method "miror"; did you mean "mirror"'),
        (lambda: native.add().totl, AttributeError, 'totl"; did you mean "total"'),
        (lambda: native.add(_timout=1), TypeError, 'no option "_timout"; did you mean "_timeout"'),
        (lambda: native.add(1, 2), TypeError, "takes 1 arguments, and was given 2"),
        (lambda: native.add(1, amount=2), TypeError, "amount was given twice"),
        (lambda: native.open.send().pipeline("countr"), ValueError, 'did you mean "counter"'),
        (lambda: schema.Pont, AttributeError, 'did you mean "Point"'),
        (lambda: schema.Colour.gren, AttributeError, 'did you mean "green"'),
        (lambda: errand.connect("127.0.0.1:1/a", call_timout=1), TypeError, 'did you mean "call_timeout"'),
    ]:
        with pytest.raises(kind, match=message):
            act()
    assert not hasattr(native, "nothing")


def test_a_struct_cannot_be_changed():
    with pytest.raises(AttributeError, match="Point.x cannot be changed"):
        schema.Point().x = 1


def test_a_value_that_contains_itself_is_refused(native):
    ring = {}
    ring["next"] = ring
    with pytest.raises(ValueError, match="contains itself"):
        native.mirror(ring)


def test_fields_of_a_newer_schema_pass_through(native, tmp_path):
    source = (HERE / "service.capnp").read_text()
    (tmp_path / "newer.capnp").write_text(source.replace("y @1 :Int32 = 7;", "y @1 :Int32 = 7; note @2 :Text;"))
    newer = errand.load(tmp_path / "newer.capnp")
    older = native.mirror({"point": newer.Point(x=1, note="kept")}).value
    assert errand.cast(native, newer.Native).mirror(older).value.point.note == "kept"
    assert errand.cast(native, newer.Native).mirror(schema.sample).value.point.note == ""


def test_a_schema_that_does_not_compile(tmp_path):
    (tmp_path / "bad.capnp").write_text("@0xc2f0a84be1d7935b;\nstruct A { a @0 :Nope; }\n")
    with pytest.raises(errand.InvalidArgument, match="bad.capnp:2:.*Nope"):
        errand.load(tmp_path / "bad.capnp")
    with pytest.raises(FileNotFoundError):
        errand.load(tmp_path / "missing.capnp")


async def test_any_pointers(start_toy):
    toy = await start_toy(loose=lambda value: value)
    value = (await toy.loose({
        "anything": "text", "someStruct": schema.Point(x=4), "lists": [schema.sample.shorts, b"data"],
        "capabilities": [Tally(), None],
    })).value
    assert errand.cast(value.anything, str) == "text"
    assert errand.cast(value.someStruct, schema.Point).x == 4
    assert errand.cast(value.lists[0], "List(Int16)") == [-1, 0, 1]
    assert errand.cast(value.lists[1], bytes) == b"data"
    assert (await errand.cast(value.capabilities[0], schema.Counter).add(3)).total == 3
    assert value.capabilities[1] is None
    with pytest.raises(errand.ProtocolError):
        errand.cast(value.someStruct, str)
    with pytest.raises(TypeError, match="value.someStruct: expected AnyStruct, got str"):
        toy.loose({"someStruct": "text"})
    with pytest.raises(TypeError, match="does not say what type it is of"):
        toy.loose({"anything": {"x": 1}})


async def test_a_generic_interface_keeps_its_arguments(node):
    class Cell(extras.Cell["List(Text)"].Actor):
        def swap(self, value):
            return value[::-1]

    async with serving(Cell()) as (_, reference):
        cell = await node.connect(reference)
        assert repr(errand.interface_of(cell)) == "<interface Cell(List(Text))>"
        assert (await cell.swap(["a", "b"])).value == ["b", "a"]
        with pytest.raises(TypeError, match="value.0: expected Text, got int"):
            cell.swap([1])


async def test_a_built_struct_carries_bulk_fields_and_references(start_toy):
    async def parcel(parcel):
        assert (await parcel.counter.add()).total == 1
        return parcel

    toy = await start_toy(parcel=parcel)
    sent = extras.Parcel(name="n", parts=[b"one", bytes(1 << 20)], counter=Tally())
    back = (await toy.parcel(sent)).parcel
    assert (back.name, [await part.read() for part in back.parts]) == ("n", list(sent.parts))
    assert (await back.counter.add()).total == sent.counter.total == 2
