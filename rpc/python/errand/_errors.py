"""An exception class for each of Errand's error codes."""
from __future__ import annotations

import difflib
import enum
from collections.abc import Iterable
from typing import Any, ClassVar

_MAX_DETAILS_BYTES = 960


class Code(enum.IntEnum):
    """Kinds of failure, chosen by what the caller should do next."""

    FAILED = 1
    CANCELLED = 2
    DEADLINE_EXCEEDED = 3
    DISCONNECTED = 4
    OVERLOADED = 5
    TOO_LARGE = 6
    UNIMPLEMENTED = 7
    NOT_FOUND = 8
    INVALID_ARGUMENT = 9
    DEADLOCK = 10
    DECLINED = 11
    PROTOCOL = 12
    STALE = 13
    PERMISSION_DENIED = 14


class Delivery(enum.Enum):
    """What is known about a failed call. Only one that was not delivered is surely safe to send again."""

    NOT_DELIVERED = 0
    UNKNOWN = 1
    DELIVERED = 2


class Error(Exception):
    """The base of Errand's errors. A handler that raises one fails its call with that code."""

    code: ClassVar[Code] = Code.FAILED
    delivery = Delivery.NOT_DELIVERED
    #: For a receive that was truncated, the true length of the message.
    size = 0
    _native: object = None

    def __init__(self, message: str = "", *, application_code: int = 0, details: bytes = b"") -> None:
        if not 0 <= application_code < 2**32:
            raise ValueError(f"application_code must fit in 32 bits, and {application_code} does not")
        if len(details) > _MAX_DETAILS_BYTES:
            raise ValueError(f"details can have {_MAX_DETAILS_BYTES} bytes, not {len(details)}")
        super().__init__(message)
        self.application_code = application_code
        self.details = bytes(details)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {name: value for name, value in vars(self).items() if name != "_native"}


class Failed(Error):
    """The handler or the operation failed; the message says how."""


class Cancelled(Error):
    """The actor was stopped or the node closed. A task that is cancelled gets asyncio.CancelledError."""

    code = Code.CANCELLED


class DeadlineExceeded(Error, TimeoutError):
    """It ran out of time."""

    code = Code.DEADLINE_EXCEEDED


class Disconnected(Error, ConnectionError):
    """The peer is unreachable, gone, frozen or shutting down."""

    code = Code.DISCONNECTED


class Overloaded(Error):
    """A queue is full or a resource is short; try again later."""

    code = Code.OVERLOADED


class TooLarge(Error):
    """It exceeds a size limit, and would again."""

    code = Code.TOO_LARGE


class Unimplemented(Error):
    """The peer lacks the method or the feature."""

    code = Code.UNIMPLEMENTED


class NotFound(Error):
    """Nothing has that name."""

    code = Code.NOT_FOUND


class InvalidArgument(Error, ValueError):
    """A bad value, option, address or use of the API."""

    code = Code.INVALID_ARGUMENT


class Deadlock(Error):
    """It would wait for itself."""

    code = Code.DEADLOCK


class Declined(Error):
    """The receiver did not want the data."""

    code = Code.DECLINED


class ProtocolError(Error):
    """The peer broke the protocol, or speaks no common version."""

    code = Code.PROTOCOL


class Stale(Error):
    """The reference names something that no longer exists."""

    code = Code.STALE


class PermissionDenied(Error):
    """The peer or the system does not allow it."""

    code = Code.PERMISSION_DENIED


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


class Mistake:
    """Marks a fault in this program. If one escapes from a handler, the caller is not to blame."""


class WrongType(Mistake, InvalidArgument, TypeError):
    pass


class WrongValue(Mistake, InvalidArgument):
    pass


class NoSuchField(Mistake, InvalidArgument, AttributeError):
    pass


class NoSuchMethod(Mistake, Unimplemented, AttributeError):
    pass


def make_error(
    code: int, message: str, delivery: int, application_code: int, details: bytes, size: int, native: object
) -> Error:
    error = _BY_CODE[Code(code)](message, application_code=application_code, details=details)
    error.delivery = Delivery(delivery)
    error.size = size
    error._native = native
    return error


def make_mistake(kind: int, message: str) -> Error:
    return (WrongType, WrongValue, NoSuchField, NoSuchMethod)[kind](message)


def suggest(wanted: str, known: Iterable[str]) -> str:
    """Ends a message about an unknown name."""
    names = list(known)
    if nearest := difflib.get_close_matches(wanted, names, 1):
        return f'; did you mean "{nearest[0]}"?'
    return f"; expected one of {', '.join(names)}" if 0 < len(names) <= 12 else ""
