"""All the Python code that errand._core calls. It is imported while that module is, so it must not import it."""
from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import inspect
import logging
from asyncio import CancelledError, InvalidStateError
from collections.abc import Callable, Mapping
from typing import Any

from ._actors import CURRENT_CALL, LOGGER, Actor, Runner, cancel_task, describe_failure, prepare, wait_for
from ._errors import Error, make_error, make_mistake
from ._records import ActorEnd, Connection, NewPeer, PeerIdentity

__all__ = [
    "CURRENT_CALL", "Actor", "ActorEnd", "CancelledError", "Connection", "InvalidStateError", "PeerIdentity", "Runner",
    "cancel_task", "describe_failure", "make_error", "make_mistake", "prepare", "wait_for",
]

_DLPACK_CUDA_DEVICES = (2, 13)
_DLPACK_DEFAULT_STREAM = 1


def log(level: int, line: str) -> None:
    LOGGER.log((logging.DEBUG, logging.INFO, logging.WARNING)[level], "%s", line)


def log_lost_error(message: str) -> None:
    LOGGER.warning("nobody awaited this error: %s", message)


def report(loop: asyncio.AbstractEventLoop, exception: BaseException) -> None:
    loop.call_exception_handler({"message": "Exception in a callback of an errand.Pending", "exception": exception})


def call_soon(
    loop: asyncio.AbstractEventLoop, callback: Callable[[Any], object], argument: Any, context: contextvars.Context
) -> None:
    loop.call_soon(callback, argument, context=context)


def as_dict(value: Any) -> dict[str, Any] | None:
    """The fields of whatever can stand for a struct."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def export_dlpack(tensor: Any) -> object:
    """A capsule, or else the reason that there is none."""
    try:
        # Errand's transfers wait for the default stream, and this has that stream wait for the tensor's own.
        on_gpu = tensor.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
        order = {"stream": _DLPACK_DEFAULT_STREAM} if on_gpu else {}
        try:
            return tensor.__dlpack__(**order, max_version=(1, 0), copy=False)
        except TypeError:
            return tensor.__dlpack__(**order)
    except Exception as exception:
        return f"cannot be exported by DLPack: {exception}"


def authorize(hook: Callable[[NewPeer], object], identity: PeerIdentity, address: str, dialled: bool) -> str | None:
    """Why the peer is refused, or None."""
    try:
        verdict = hook(NewPeer(identity, address, dialled))
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise TypeError("authorize cannot be async")
    except Error as error:
        return str(error)
    except Exception:
        LOGGER.exception("the authorize hook failed")
        return "the authorize hook failed"
    return None if verdict is True else "the peer is not authorized"


def make_tag_info(tag: int, size: int, endpoint: Any) -> object:
    from ._messaging import Endpoint, TagInfo

    return TagInfo(tag, size, Endpoint(endpoint))
