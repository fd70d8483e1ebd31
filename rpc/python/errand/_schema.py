"""Schemas from files, and a class for each of their declarations."""
from __future__ import annotations

import keyword
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import _core
from ._actors import Actor
from ._errors import InvalidArgument, NoSuchField, WrongType, suggest

StrPath = str | os.PathLike[str]

_PACKAGE = Path(_core.__file__).parent


def _missing(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    public = (each for each in known if not each.startswith("_"))
    return NoSuchField(f'{owner} has no "{name}"{suggest(name, public)}')


class Declaration(type):
    """The class of `schema.Name`, for a struct, an enum or an interface."""

    _errand_type: _core.Type

    def __call__(cls, /, **fields: Any) -> _core.Struct:
        return cls._errand_type.build(fields)

    def __instancecheck__(cls, value: object) -> bool:
        if isinstance(value, (_core.Struct, _core.Ref)):
            return cls._errand_type.accepts(value._type)
        return cls._errand_type.kind == "enum" and value in cls._errand_type.members()

    def __getitem__(cls, arguments: Any) -> Declaration:
        """A generic type with its arguments, as in `schema.Cell[str]` or `schema.Pair["List(Int32)", schema.Point]`."""
        given = arguments if isinstance(arguments, tuple) else (arguments,)
        return declare(cls._errand_type.with_arguments([resolve(each, cls._errand_type) for each in given]))

    def __getattr__(cls, name: str) -> Any:
        raise _missing(cls.__name__, name, vars(cls))

    def __repr__(cls) -> str:
        return f"<{cls._errand_type.kind} {cls.__name__}>"


def python_name(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) else name


def _nested(any_type: _core.Type, scope: int) -> dict[str, Any]:
    return {
        python_name(name): found[1] if isinstance(found, tuple) else declare(found)
        for name, found in any_type.nested_in(scope).items()
    }


def declare(native: _core.Type) -> Declaration:
    members = _nested(native, native.id)
    if native.kind == "enum":
        members.update({python_name(name): name for name in native.members()})
    if native.kind == "interface":
        members["Actor"] = type("Actor", (Actor,), {"_errand_type": native, "__qualname__": f"{native.name}.Actor"})
    return Declaration(native.name, (), {**members, "_errand_type": native})


def resolve(given: object, near: _core.Type) -> _core.Type:
    """A type from its class, from `str` or `bytes`, or from its name in the schema of `near`."""
    if isinstance(given, Declaration):
        return given._errand_type
    if given is str or given is bytes:
        return near.find("Text" if given is str else "Data")
    if isinstance(given, str):
        return near.find(given)
    raise WrongType(f"expected a type of a schema, its name, str or bytes, got {given!r}")


def interface_type(given: object) -> _core.Type:
    if not isinstance(given, Declaration) or given._errand_type.kind != "interface":
        raise WrongType(f"expected an interface of a schema, got {given!r}")
    return given._errand_type


class Schema:
    """The structs, enums, interfaces and constants of one file, as attributes."""

    def __init__(self, compiled: bytes, name: str = "the schema") -> None:
        """From the output of `capnp compile -o- FILE`."""
        self._name = name
        self._any_type, self._file = _core.load_schema(compiled)
        vars(self).update(_nested(self._any_type, self._file))

    def __getattr__(self, name: str) -> Any:
        raise _missing(vars(self).get("_name", "the schema"), name, vars(self))

    def __repr__(self) -> str:
        return f"<errand.Schema {self._name}>"


def load(path: StrPath, import_paths: Iterable[StrPath] = ()) -> Schema:
    """Compiles a .capnp file. Imports that start with `/` are looked for in `import_paths`, and then in the package."""
    if isinstance(import_paths, (str, os.PathLike)):
        raise WrongType("import_paths must be a list of folders")
    file = Path(path).absolute()
    with open(file, "rb"):  # For Python's own error, if it cannot be read.
        pass
    folders = [*(Path(folder).absolute() for folder in import_paths), _PACKAGE / "include"]
    command = [_PACKAGE / "bin" / "capnp", "compile", "-o-", "--no-standard-import", f"--src-prefix={file.parent}"]
    # The compiler warns if PWD is not the current folder, as after os.chdir.
    environment = {name: value for name, value in os.environ.items() if name != "PWD"}
    libraries = [str(_PACKAGE / "lib"), *filter(None, [environment.get("LD_LIBRARY_PATH")])]
    compiled = subprocess.run(
        [*map(str, command), *(f"-I{folder}" for folder in folders), str(file)],
        env={**environment, "LD_LIBRARY_PATH": os.pathsep.join(libraries)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if compiled.returncode != 0:
        raise InvalidArgument(f"cannot compile {path}:\n{compiled.stderr.decode(errors='replace').strip()}")
    return Schema(compiled.stdout, file.name)
