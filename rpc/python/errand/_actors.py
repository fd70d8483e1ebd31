"""Actors, and the asyncio tasks that their handlers run in."""
from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, ClassVar

from ._errors import Code, Error, InvalidArgument, Mistake, WrongType, suggest

if TYPE_CHECKING:
    from ._core import Call, Type

LOGGER = logging.getLogger("errand")
CURRENT_CALL: contextvars.ContextVar[Call | None] = contextvars.ContextVar("errand_call", default=None)


class Actor:
    """The base of every `schema.Interface.Actor`.

    An actor handles one call at a time, across `await` too, unless the method is annotated `$Errand.reentrant`
    or the class is declared with `reentrant=True`.
    """

    _errand_type: ClassVar[Type | None] = None
    _errand_reentrant: ClassVar[bool] = False

    def __init_subclass__(cls, *, reentrant: bool | None = None, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        if reentrant is not None:
            cls._errand_reentrant = bool(reentrant)


def current_call() -> Call:
    """The call that the running handler serves. Tasks that the handler starts see it too."""
    call = CURRENT_CALL.get()
    if call is None:
        raise InvalidArgument("no handler is running")
    return call


@functools.lru_cache(maxsize=4096)
def _cached_signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(functools.partial(function, None))


def _parameters_taken(handler: Any, title: str, fields: list[str]) -> tuple[str, ...]:
    if not callable(handler):
        raise WrongType(f"{title} must be a method, not {type(handler).__name__}")
    signature = _cached_signature(handler.__func__) if inspect.ismethod(handler) else inspect.signature(handler)
    parameters = signature.parameters.values()
    for each in parameters:
        by_name = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            if not by_name:
                raise WrongType(f'{title} is called with keywords, so "{each.name}" cannot be positional only')
            if each.name not in fields:
                raise WrongType(f'{title}: the schema has no parameter "{each.name}"{suggest(each.name, fields)}')
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        return tuple(fields)
    return tuple(name for name in fields if name in signature.parameters)


def prepare(actor: object) -> tuple[Type, bool, contextvars.Context, list[tuple[Any, tuple[str, ...]]]]:
    """Gives the interface, whether it is re-entrant, the handlers' context, and each handler with its parameters."""
    if not isinstance(actor, Actor) or actor._errand_type is None:
        given = f"the class {actor.__name__}" if isinstance(actor, type) else type(actor).__name__
        raise WrongType(f"expected an object whose class derives from a schema.Interface.Actor, got {given}")
    handlers: list[tuple[Any, tuple[str, ...]]] = []
    for name, params, _ in actor._errand_type.members():
        attribute = name.replace(".", "_")
        handler = getattr(actor, attribute, None)
        fields = [field[0] for field in params.members()]
        title = f"{type(actor).__name__}.{attribute}"
        handlers.append((handler, () if handler is None else _parameters_taken(handler, title, fields)))
    context = contextvars.copy_context()
    context.run(CURRENT_CALL.set, None)
    return actor._errand_type, actor._errand_reentrant, context, handlers


def describe_failure(exception: BaseException, title: str) -> object:
    """What the peer is told. An exception that is not a deliberate answer is also logged."""
    if isinstance(exception, Error) and not isinstance(exception, Mistake):
        if exception._native is not None:
            return exception._native
        return exception.code, _printable(str(exception)), exception.application_code, exception.details
    if isinstance(exception, (asyncio.CancelledError, KeyboardInterrupt, SystemExit)):
        return Code.CANCELLED, "the handler was cancelled", 0, b""
    LOGGER.error("the handler of %s failed", title, exc_info=exception)
    return Code.FAILED, _printable(f"{type(exception).__name__}: {exception}"), 0, b""


def _printable(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


async def wait_for(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def cancel_task(task: asyncio.Task[None]) -> None:
    task.cancel("the call was cancelled")


class Runner(Coroutine[Any, Any, None]):
    """The coroutine of a task that is the current one before it has started.

    Handlers take their first step under it, within the node's turn. The first that has to wait is adopted, and
    the task then runs the rest of that handler. If none is, the task ends as soon as it starts.
    """

    _coroutine: Coroutine[Any, Any, Any] | None = None
    #: What the first step yielded, until the task has been told.
    _awaited: Any = None

    def __init__(self, loop: asyncio.AbstractEventLoop, tasks: set[asyncio.Task[None]]) -> None:
        self._loop = loop
        self._tasks = tasks
        self.task = asyncio.Task(self, loop=loop)
        self.task._log_destroy_pending = False  # type: ignore[attr-defined]
        asyncio.tasks._enter_task(loop, self.task)

    def leave(self) -> None:
        task = self.task
        if self._coroutine is None:
            del self.task
        asyncio.tasks._leave_task(self._loop, task)

    def adopt(
        self, coroutine: Coroutine[Any, Any, Any], awaited: Any, context: contextvars.Context, call: Call
    ) -> asyncio.Task[None]:
        self._coroutine = coroutine
        self._context = context
        self._call = call
        self._awaited = awaited
        # As a task would, since others may await the same future before this task starts.
        if asyncio.isfuture(awaited):
            awaited._asyncio_future_blocking = False
        self._tasks.add(self.task)
        return self.task

    def _hand_over(self) -> Any:
        awaited, self._awaited = self._awaited, None
        if asyncio.isfuture(awaited):
            awaited._asyncio_future_blocking = True
        return awaited

    def send(self, value: Any) -> Any:
        if self._coroutine is None:
            raise StopIteration
        if self._awaited is not None:
            return self._hand_over()
        return self._step(self._coroutine.send, value)

    def throw(self, exception: Any, *_: Any) -> Any:
        if self._coroutine is None:
            raise exception
        # It was cancelled before it started. A task that had started would cancel what it waits for.
        if asyncio.isfuture(self._awaited) and self._awaited.cancel(*exception.args[:1]):
            return self._hand_over()
        self._awaited = None
        return self._step(self._coroutine.throw, exception)

    def _step(self, resume: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return self._context.run(resume, argument)
        except StopIteration as stop:
            self._end()._finish(stop.value)
        except BaseException as exception:
            self._end()._fail(exception)
            if not isinstance(exception, Exception):
                raise
        raise StopIteration

    def _end(self) -> Call:
        call = self._call
        self._tasks.discard(self.task)
        self._coroutine = None
        del self.task, self._call, self._context
        return call

    def close(self) -> None:
        if self._coroutine is not None:
            self._coroutine.close()

    def __await__(self) -> Any:
        raise TypeError("only its task runs this")
