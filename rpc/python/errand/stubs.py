"""Writes NAME_capnp.py, which loads a schema, and NAME_capnp.pyi, which tells type checkers what is in it."""
from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ._core import Type
from ._errors import Error
from ._schema import Schema, load, python_name

# Every name that a stub brings in starts with `_`, since a schema may use any other.
_HEADER = """\
# Written by errand-stubs from {source}. Do not edit.
# mypy: ignore-errors
import builtins as _b
import collections.abc as _c
import typing as _t

import errand as _e

_P = _t.ParamSpec("_P")
_R = _t.TypeVar("_R")

class _Method(_t.Generic[_P, _R]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> {result}: ...
    def send(self, *args: _P.args, **kwargs: _P.kwargs) -> _e.Pending[_R]: ...
    def one_way(self, *args: _P.args, **kwargs: _P.kwargs) -> {nothing}: ...

def _method(function: _c.Callable[_t.Concatenate[_t.Any, _P], _R]) -> _Method[_P, _R]: ...

class _BlockingBulk(_e.Bulk):
    def read(self, *, timeout: _b.float | None = ...) -> _b.bytes: ...
    def read_into(self, destination: _t.Any, *, offset: _b.int | None = ...,
                  ranges: _c.Iterable[_b.tuple[_b.int, _b.int]] | None = ...,
                  timeout: _b.float | None = ...) -> _b.int: ...
"""

_LOADER = """\
# Written by errand-stubs from {source}. Do not edit.
import pathlib as _pathlib

import errand as _errand

_here = _pathlib.Path(__file__).parent
_schema = _errand.load(_here / {path!r}, [_here / _folder for _folder in {folders!r}])
globals().update({{_name: _value for _name, _value in vars(_schema).items() if not _name.startswith("_")}})
"""

_CALL_OPTIONS = (
    "_timeout: _b.float | None = ...",
    "_deadline: _b.float | None = ...",
    "_metadata: _c.Mapping[_b.str, _b.str | _b.bytes] | None = ...",
    "_into: _c.Mapping[_b.str, _t.Any] | None = ...",
    "_key: _b.str | _b.bytes | None = ...",
    "_independent: _b.bool = ...",
)
_SIMPLE = {"void": "None", "bool": "_b.bool", "int": "_b.int", "float": "_b.float", "text": "_b.str", "any": "_t.Any"}


def _indent(lines: Iterator[str]) -> Iterator[str]:
    return ("    " + line for line in list(lines) or ["..."])


class _StubWriter:
    def __init__(self, schema: Schema, blocking: bool) -> None:
        self._any = schema._any_type
        self._file = schema._file
        self._blocking = blocking
        self._names: dict[int, str] = {}
        self._interfaces: list[Type] = []
        #: Groups, results and imported types, which get private classes.
        self._unnamed: list[Type] = []
        self._structs: list[Type] = []
        self._name_all(self._file, "")

    def _name_all(self, scope: int, prefix: str) -> None:
        for name, found in self._any.nested_in(scope).items():
            if not isinstance(found, tuple):
                self._names[found.id] = prefix + python_name(name)
                self._interfaces += [found] if found.kind == "interface" else []
                self._name_all(found.id, f"{self._names[found.id]}.")

    def _name(self, named: Type) -> str:
        if named.id not in self._names:
            self._names[named.id] = "_" + re.sub(r"\W+", "_", named.name) + f"_{len(self._unnamed)}"
            self._unnamed.append(named)
        return self._names[named.id]

    def _read_as(self, value: Type) -> str:
        match value.kind:
            case "data":
                return "_b.bytes"
            case "bulk":
                return "_BlockingBulk" if self._blocking else "_e.Bulk"
            case "list":
                return f"_e.List[{self._read_as(value.element)}]"
            case "enum":
                names = ", ".join(map(repr, value.members()))
                return f"_t.Literal[{names}] | _b.int" if names else "_b.int"
            case "struct" | "interface":
                return self._name(value)
        return _SIMPLE[value.kind]

    def _written_as(self, value: Type) -> str:
        match value.kind:
            case "data":
                return "_b.bytes | _b.bytearray | _b.memoryview | None"
            case "bulk":
                return "_t.Any"
            case "text":
                return "_b.str | None"
            case "list":
                return f"_c.Iterable[{self._written_as(value.element)}] | None"
            case "struct":
                return f"{self._name(value)} | _Dict{value.id:x} | None"
            case "interface":
                return f"{self._name(value)} | _e.Actor | None"
        return self._read_as(value)

    def _parameters(self, struct: Type) -> list[str]:
        return [f"{name}: {self._written_as(field)} = ..." for name, field, _ in struct.members()]

    def _struct_body(self, struct: Type) -> Iterator[str]:
        self._structs.append(struct)
        parameters = self._parameters(struct)
        yield f"def __init__({', '.join(['self', '*', *parameters] if parameters else ['self'])}) -> None: ..."
        for name, field, _ in struct.members():
            yield "@_b.property"
            yield f"def {name}(self) -> {self._read_as(field)}: ..."

    def _interface_body(self, interface: Type) -> Iterator[str]:
        yield "class Actor(_e.Actor): ..."
        for name, params, results in interface.members():
            if name.isidentifier():
                parameters = ", ".join(["self", *self._parameters(params), "*", *_CALL_OPTIONS])
                yield "@_method"
                yield f"def {name}({parameters}) -> {'None' if results is None else self._name(results)}: ..."

    def _bases(self, interface: Type) -> str:
        all_bases = [each for each in self._interfaces if each.id != interface.id and each.accepts(interface)]
        direct = [a for a in all_bases if not any(a.id != b.id and a.accepts(b) for b in all_bases)]
        return ", ".join(map(self._name, direct)) or "_e.Ref"

    def _class_body(self, named: Type) -> Iterator[str]:
        if named.kind == "enum":
            yield from (f"{python_name(name)}: _t.Literal[{name!r}]" for name in named.members())
            return
        if not self._name(named).startswith("_"):
            yield from self._scope(named.id)
        yield "def __class_getitem__(cls, arguments: _t.Any) -> _t.Any: ..."
        yield from self._interface_body(named) if named.kind == "interface" else self._struct_body(named)

    def _class(self, name: str, named: Type) -> Iterator[str]:
        bases = {"enum": "", "interface": f"({self._bases(named)})"}.get(named.kind, "(_e.Struct)")
        yield f"class {name}{bases}:"
        yield from _indent(self._class_body(named))

    def _scope(self, scope: int) -> Iterator[str]:
        for name, found in self._any.nested_in(scope).items():
            if isinstance(found, tuple):
                yield f"{python_name(name)}: {self._read_as(found[0])}"
            else:
                yield from self._class(python_name(name), found)

    def lines(self) -> Iterator[str]:
        yield from self._scope(self._file)
        for named in self._unnamed:  # It grows meanwhile.
            yield from self._class(self._name(named), named)
        for struct in self._structs:
            yield f"class _Dict{struct.id:x}(_t.TypedDict, total=False):"
            yield from _indent(f"{name}: {self._written_as(field)}" for name, field, _ in struct.members())


def write_stubs(source: Path, folder: Path, import_paths: Sequence[Path] = (), *, blocking: bool = False) -> Path:
    """Returns the path of the stub."""
    body = "".join(line + "\n" for line in _StubWriter(load(source, import_paths), blocking).lines())
    result, nothing = ("_R", "None") if blocking else ("_e.Pending[_R]", "_e.Pending[None]")
    folder.mkdir(parents=True, exist_ok=True)
    module = folder / (re.sub(r"\W", "_", source.stem) + "_capnp.py")
    path, *folders = (os.path.relpath(each, folder) for each in (source, *import_paths))
    module.write_text(_LOADER.format(source=source.name, path=path, folders=folders))
    stub = module.with_suffix(".pyi")
    stub.write_text(_HEADER.format(source=source.name, result=result, nothing=nothing) + "\n" + body)
    return stub


def main() -> int:
    parser = argparse.ArgumentParser(prog="errand-stubs", description=__doc__)
    parser.add_argument("schema", nargs="+", type=Path, help="a .capnp file")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="where to write; by default, beside it")
    parser.add_argument("-I", "--import-path", type=Path, action="append", default=[], metavar="FOLDER")
    parser.add_argument("--blocking", action="store_true", help="describe errand.connect's references, not a Node's")
    arguments = parser.parse_args()
    try:
        for source in arguments.schema:
            folder = arguments.output or source.parent
            print(write_stubs(source, folder, arguments.import_path, blocking=arguments.blocking))
    except (Error, OSError) as error:
        print(f"errand-stubs: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
