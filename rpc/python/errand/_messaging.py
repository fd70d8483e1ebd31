"""Tag messages and active messages, on a node's own connections."""
from __future__ import annotations

import asyncio
import contextvars
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _core
from ._actors import CURRENT_CALL, LOGGER, describe_failure
from ._core import Pending
from ._errors import Error, WrongType, WrongValue

#: A number from 0 to 65279, or the name of an owner with any number.
Receiver = int | tuple[str, int]

_ALL_BITS = 2**64 - 1
_MAX_HANDLER_ID = 65279


def _checked(name: str, value: int, most: int = _ALL_BITS) -> int:
    if not 0 <= operator.index(value) <= most:
        raise WrongValue(f"{name} must be from 0 to {most}, not {value}")
    return operator.index(value)


def _receiver(receiver: Receiver) -> Receiver:
    if isinstance(receiver, tuple):
        owner, number = receiver
        return owner, _checked("a receiver's number", number)
    return _checked("a receiver", receiver, _MAX_HANDLER_ID)


class TagInfo(NamedTuple):
    tag: int
    size: int
    endpoint: Endpoint


class Endpoint:
    """One connection. It is the one that calls use too, so closing it ends those. Dropping it does not close it.

    A buffer is whatever a bulk field takes, and is in use until the result is here.
    """

    def __init__(self, native: _core.Endpoint) -> None:
        self._native = native

    def send(self, buffer: Any, tag: int = 0, *, sync: bool = False, timeout: float | None = None) -> Pending[None]:
        """Sends a tag message. With `sync`, it ends only once a receive has matched."""
        return self._native.send(buffer, _checked("a tag", tag), None, b"", sync, timeout)

    def recv(
        self, buffer: Any, tag: int = 0, *, mask: int = _ALL_BITS, timeout: float | None = None
    ) -> Pending[TagInfo]:
        """Receives a tag message from this peer."""
        return self._native.core.receive_tag(
            buffer, _checked("a tag", tag), _checked("a mask", mask), self._native, timeout
        )

    def am_send(
        self,
        buffer: Any,
        receiver: Receiver | None = None,
        *,
        header: bytes = b"",
        sync: bool = False,
        timeout: float | None = None,
    ) -> Pending[None]:
        """Sends an active message: to a handler of `Messenger.on_message`, or with no receiver, for `am_recv`."""
        to = None if receiver is None else _receiver(receiver)
        return self._native.send(buffer, None, to, bytes(memoryview(header)), sync, timeout)

    async def am_recv(self, *, timeout: float | None = None) -> bytes:
        """The payload of the oldest active message that had no receiver."""
        return await (await self.pull(timeout=timeout)).read()

    async def pull(self, *, timeout: float | None = None) -> Message:
        """The same message, with its header, and with its payload not yet fetched."""
        return Message(await self._native.pull(timeout))

    def close(self) -> Pending[None]:
        """Lets the sends that are under way finish, and closes."""
        return self._native.close()

    def abort(self) -> None:
        self._native.abort()

    @property
    def closed(self) -> bool:
        return self._native.describe()[1]

    @property
    def connection(self) -> _core.Connection:
        """Its transport and identity are empty until it is open."""
        return self._native.describe()[2]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Endpoint) and self._native.is_same(other._native)

    def __hash__(self) -> int:
        return self._native.describe()[0]


class Message:
    """An active message. Take its payload once, or refuse it. One that is dropped unread is refused as Declined."""

    def __init__(self, native: _core.Message) -> None:
        self._native = native
        self.header, self.size, endpoint = native.describe()
        self.endpoint = Endpoint(endpoint)

    def read(self) -> Pending[bytes]:
        return self._native.read(None)

    def read_into(self, buffer: Any) -> Pending[int]:
        """Gives the size. A shorter buffer gets the first bytes, and the result is TooLarge."""
        if buffer is None:
            raise WrongType("expected a buffer, got None")
        return self._native.read(buffer)

    def refuse(self, error: Error) -> None:
        """The sender gets this error, as not delivered."""
        self._native.refuse(describe_failure(error, "a message"))


class Messenger:
    """What `Node.messaging` gives. A handler here may be async. Each runs in a task, in the order of arrival."""

    def __init__(self, core: _core.Core, loop: asyncio.AbstractEventLoop, tasks: set[asyncio.Task[None]]) -> None:
        self._core = core
        self._loop = loop
        self._tasks = tasks
        # Any use of messaging has the node accept it.
        core.on_accept(None)

    def endpoint(self, to: str | _core.Ref) -> Endpoint:
        """To an address, or to the node of an actor. It is usable at once: sends queue while it connects."""
        if not isinstance(to, (str, _core.Ref)):
            raise WrongType(f"expected an address or a reference, got {type(to).__name__}")
        return Endpoint(self._core.endpoint(to))

    def caller(self) -> Endpoint:
        """In an actor's handler, the endpoint to the node that made the call."""
        return Endpoint(self._core.endpoint(None))

    def recv(
        self, buffer: Any, tag: int = 0, *, mask: int = _ALL_BITS, timeout: float | None = None
    ) -> Pending[TagInfo]:
        """Receives a tag message from any peer. Only the bits of the tag that are in `mask` must be equal."""
        return self._core.receive_tag(buffer, _checked("a tag", tag), _checked("a mask", mask), None, timeout)

    def probe(self, tag: int = 0, *, mask: int = _ALL_BITS, source: Endpoint | None = None) -> TagInfo | None:
        """The waiting message that `recv` would get."""
        peer = None if source is None else source._native
        return self._core.probe_tag(_checked("a tag", tag), _checked("a mask", mask), peer)

    def on_message(self, receiver: Receiver, handler: Callable[[Message], object] | None) -> None:
        """If the handler raises before it has taken the payload, the message is refused. None removes it."""
        self._core.on_message(_receiver(receiver), self._in_task(handler, Message))

    def on_accept(self, handler: Callable[[Endpoint], object] | None) -> None:
        """The handler gets the endpoint of each peer that dialled this node, when that peer first sends."""
        self._core.on_accept(self._in_task(handler, Endpoint))

    def _in_task(
        self, handler: Callable[[Any], object] | None, wrap: Callable[[Any], object]
    ) -> Callable[[Any], None] | None:
        if handler is None:
            return None
        context = contextvars.copy_context()
        context.run(CURRENT_CALL.set, None)

        def start(native: Any) -> None:
            if not self._core.closed:
                assert handler is not None
                task = self._loop.create_task(_run(handler, wrap(native)), context=context.copy())
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        return start


async def _run(handler: Callable[[Any], object], argument: object) -> None:
    try:
        result = handler(argument)
        if inspect.isawaitable(result):
            await result
    except Exception as exception:
        if isinstance(argument, Message):
            argument._native.refuse(describe_failure(exception, "a message"))
        else:
            LOGGER.exception("the handler of a new endpoint failed")
