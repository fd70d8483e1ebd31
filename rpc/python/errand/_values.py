"""Functions on structs and references, whose own attributes are all the schema's."""
from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar, overload

from . import _core
from ._core import AnyPointer, Bulk, List, Ref, Struct
from ._errors import Error, InvalidArgument, NoSuchField, WrongType
from ._records import Connection
from ._schema import declare, resolve

T = TypeVar("T")

_MAX_ITEMS_SHOWN = 100


def _expect(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise WrongType(f"expected an errand.{kind.__name__}, got {type(value).__name__}")
    return value


def which(struct: Struct) -> str | None:
    """The member of its union that is set. None if it has no union, or the member is of a newer schema."""
    return _expect(struct, Struct)._which()


def has(struct: Struct, field: str) -> bool:
    """False for a pointer that was not set, and for a member of a union that is not the one set."""
    return _expect(struct, Struct)._has(field)


def _to_plain(value: object) -> Any:
    if isinstance(value, Struct):
        return to_dict(value)
    return [_to_plain(item) for item in value] if isinstance(value, List) else value


def to_dict(struct: Struct) -> dict[str, Any]:
    """A copy in dicts and lists. A field of struct type that was not set is None."""
    fields = {}
    for name in _expect(struct, Struct)._names(True):
        value = struct[name]
        fields[name] = None if isinstance(value, Struct) and not struct._has(name) else _to_plain(value)
    return fields


def metadata(reply: Struct) -> dict[str, str]:
    """What the handler set with `Call.set_reply_metadata`."""
    return _core.reply_metadata(_expect(reply, Struct))


@overload
def cast(value: AnyPointer | Ref, to: type[T]) -> T: ...
@overload
def cast(value: AnyPointer | Ref, to: str) -> Any: ...


def cast(value: AnyPointer | Ref, to: object) -> Any:
    """Reads an AnyPointer as a type, or gives a reference another interface without checking it."""
    if isinstance(value, Ref):
        return value._cast(resolve(to, value._type))
    return _expect(value, AnyPointer)._cast(resolve(to, value._any_type))


def interface_of(ref: Ref) -> Any:
    """Its interface, as `errand.load` would give it."""
    return declare(_expect(ref, Ref)._type)


def to_string(ref: Ref) -> str:
    """Text that `connect` takes. Whoever has it can call the actor."""
    return _expect(ref, Ref)._to_string()


def connection(ref: Ref) -> Connection | None:
    """The connection that its calls take, while one is open."""
    return _expect(ref, Ref)._connection()


def flush(ref: Ref) -> Any:
    """Waits until every streaming call through it has been handled, and raises the stream's first error."""
    return _expect(ref, Ref)._flush()


def monitor(ref: Ref) -> Any:
    """Waits until the actor ends or its node is lost, and gives an ActorEnd."""
    return _expect(ref, Ref)._monitor()


def close(ref: Ref) -> None:
    """Closes a blocking connection, with every reference that came through it."""
    _blocking_core(ref).close()


def _blocking_core(ref: Ref) -> _core.Core:
    if not _expect(ref, Ref)._core.blocking:
        raise InvalidArgument("this reference belongs to an errand.Node; close that, or drop the reference")
    return ref._core


def _enter(ref: Ref) -> Ref:
    _blocking_core(ref)
    return ref


def _show_struct(struct: Struct) -> str:
    try:
        fields = ", ".join(f"{name}={struct[name]!r}" for name in struct._names(False))
    except Error as error:
        fields = f"<{error}>"
    return f"{struct._type.name}({fields})"


def _show_list(items: List[Any]) -> str:
    more = ", ..." if len(items) > _MAX_ITEMS_SHOWN else ""
    return f"[{', '.join(map(repr, items[:_MAX_ITEMS_SHOWN]))}{more}]"


def _equal_structs(struct: Struct, other: object) -> Any:
    if isinstance(other, Struct):
        return struct._type.id == other._type.id and to_dict(struct) == to_dict(other)
    return to_dict(struct) == other if isinstance(other, dict) else NotImplemented


def _equal_lists(items: List[Any], other: object) -> Any:
    if not isinstance(other, (List, list)):
        return NotImplemented
    return len(items) == len(other) and all(mine == theirs for mine, theirs in zip(items, other))


def _refuse_change(struct: Struct, name: str, _: object) -> None:
    raise NoSuchField(f"{struct._type.name}.{name} cannot be changed; errand.to_dict makes a copy that can")


def _member_names(value: Struct | Ref) -> list[str]:
    return [member[0] for member in value._type.members()]


def _extend(native: type, **methods: object) -> None:
    for name, method in methods.items():
        setattr(native, name, method)


_extend(
    Struct,
    __repr__=_show_struct,
    __eq__=_equal_structs,
    __hash__=None,
    __dir__=_member_names,
    __setattr__=_refuse_change,
)
_extend(List, __repr__=_show_list, __eq__=_equal_lists, __hash__=None, index=Sequence.index, count=Sequence.count)
_extend(Bulk, __repr__=lambda bulk: f"<errand.Bulk of {bulk.size} bytes>")
_extend(
    Ref,
    __repr__=lambda ref: f"<errand.Ref to {ref._type.name}>",
    __dir__=_member_names,
    __enter__=_enter,
    __exit__=lambda ref, *_: close(ref),
)
Sequence.register(List)
