"""Nodes: one in an asyncio loop, and the blocking ones behind `connect` and `balance`."""
from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, overload

from . import _core
from ._actors import Actor
from ._cluster import Cluster, Members, open_cluster
from ._core import Pending
from ._errors import DeadlineExceeded, InvalidArgument, WrongType
from ._messaging import Messenger
from ._options import BALANCE_DEFAULTS, node_options, snake_case
from ._records import Connection, NewPeer
from ._schema import interface_type

R = TypeVar("R")
Authorize = Callable[[NewPeer], bool]

#: How long leaving `async with` waits for calls that are under way, in seconds.
_EXIT_DRAIN_TIME = 2.0


class Node:
    """A home for actors, and the caller of others. It runs in the current asyncio loop, and starts no thread.

    The keywords are the C++ options in snake case, such as `call_timeout=5` or `tls_cluster_key_file="key"`.
    `authorize` is asked about each peer, and must return True to admit it.
    """

    def __init__(self, *, authorize: Authorize | None = None, **options: object) -> None:
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise InvalidArgument("a Node needs a running asyncio loop; without one, use errand.connect") from None
        self._tasks: set[asyncio.Task[None]] = set()
        self._core = _core.open_core(node_options(options), self._loop, self._tasks, authorize)
        self._descriptor = self._core.descriptor()
        self._messenger: Messenger | None = None
        # In a context of its own, so that the loop does not keep the caller's.
        contextvars.Context().run(self._attach)

    def _attach(self) -> None:
        self._loop.add_reader(self._descriptor, self._core.service())
        self._loop.call_soon(self._core.service())

    async def __aenter__(self) -> Node:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and not self.closed:
                with contextlib.suppress(DeadlineExceeded):
                    await self.drain(_EXIT_DRAIN_TIME)
        finally:
            self.close()
        if running := self._tasks - {asyncio.current_task()}:
            await asyncio.wait(running)

    def close(self) -> None:
        """Ends every call at once, and cancels the running handlers. For a gentler end, `drain` first."""
        # A forked child shares the loop's descriptors with its parent.
        if self.closed or self._core.inherited:
            return
        self._core.descriptor()  # It raises on any thread but the loop's.
        self._core.close()
        if not self._loop.is_closed():
            self._loop.remove_reader(self._descriptor)
            self._loop.call_soon(self._cancel_handlers)

    def _cancel_handlers(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel("the node was closed")

    @property
    def closed(self) -> bool:
        return self._core.closed

    def drain(self, timeout: float = 30.0) -> Pending[None]:
        """Stops listening, refuses new calls, lets those under way finish, and closes the connections."""
        return self._core.drain(timeout)

    def listen(self, address: str) -> str:
        """Returns the address, with the real port if that was 0. Beyond this host it needs TLS, or allow_plaintext."""
        return self._core.listen(address)

    def advertise(self, addresses: Iterable[str]) -> None:
        """The addresses that references to this node carry, in place of those that it listens on."""
        self._core.advertise(addresses)

    def publish(self, name: str, actor: Actor) -> Any:
        """Lets other nodes call the actor as ADDRESS/name. Returns a reference to it."""
        if not isinstance(name, str):
            raise WrongType(f"expected a name, got {type(name).__name__}")
        return self._core.spawn(actor, name, False, None)

    def unpublish(self, name: str) -> None:
        self._core.unpublish(name)

    def spawn(self, actor: Actor, *, owned: bool = False, lease: float | None = None) -> Any:
        """Returns a reference. An owned actor stops once nothing holds it, or its holders are silent for `lease`."""
        if lease is not None and not owned:
            raise InvalidArgument("only an owned actor can have a lease")
        return self._core.spawn(actor, None, owned, lease)

    def stop(self, actor: Actor) -> None:
        """Unpublishes it, fails the calls in its mailbox, and cancels its running handlers."""
        if not isinstance(actor, Actor):
            raise WrongType(f"expected the actor itself, got {type(actor).__name__}")
        self._core.stop(actor)

    @overload
    async def connect(self, reference: str, interface: type[R]) -> R: ...
    @overload
    async def connect(self, reference: str, interface: None = None) -> Any: ...

    async def connect(self, reference: str, interface: object = None) -> Any:
        """A reference to ADDRESS/name. With no interface, the server is asked for it; with one, nothing is sent yet."""
        if interface is None:
            return await self._core.reflect(reference)
        return self._core.connect(reference, interface_type(interface))

    @overload
    async def cluster(self, name: str, members: Members, interface: type[R], **options: Any) -> Cluster[R]: ...
    @overload
    async def cluster(self, name: str, members: Members, interface: None = None, **options: Any) -> Cluster[Any]: ...

    async def cluster(self, name: str, members: Members, interface: object = None, **options: Any) -> Cluster[Any]:
        """The actors of one name on several nodes. With no interface, a member is asked for it."""
        native = open_cluster(self._core, name, members, options)
        return Cluster(native, (await native.reflect())._type if interface is None else interface_type(interface))

    @overload
    async def balance(self, name: str, members: Members, interface: type[R], **options: Any) -> R: ...
    @overload
    async def balance(self, name: str, members: Members, interface: None = None, **options: Any) -> Any: ...

    async def balance(self, name: str, members: Members, interface: Any = None, **options: Any) -> Any:
        """The reference of such a cluster, which spreads calls over its members and retries them."""
        return (await self.cluster(name, members, interface, **options)).ref

    def announce(self, etcd: str, *, address: str = "", weight: int = 1) -> Pending[None]:
        """Lists this node at etcd://HOST:PORT/PREFIX until it drains. The result is that of the first try."""
        return self._core.announce(etcd, address, weight)

    def set_health(self, serving: bool, reason: str = "") -> None:
        """Balanced references avoid a node that is not serving."""
        self._core.set_health(serving, reason)

    def set_credentials(self, **credentials: object) -> None:
        """Replaces the TLS credentials with these `tls_` options. With none, reads the current files again."""
        for name in credentials:
            if not name.startswith("tls_"):
                raise WrongType(f'only the tls_ options are credentials, and "{name}" is not one')
        self._core.set_credentials(node_options(credentials))

    def serve_admin(self, address: str) -> str:
        """Serves /metrics, /healthz, /readyz and a page at / in plain HTTP. Returns the address."""
        return self._core.serve_admin(address)

    def register(self, buffer: Any) -> _core.Registration:
        """Keeps memory registered with RDMA devices, until the result is released or dropped."""
        return self._core.register(buffer)

    def messaging(self) -> Messenger:
        """Lets the node's connections carry tags and active messages. Until the first call, they are refused."""
        if self._messenger is None:
            self._messenger = Messenger(self._core, self._loop, self._tasks)
        return self._messenger

    def options(self) -> dict[str, str]:
        """Every option as text, with the environment applied."""
        return {snake_case(name): value for name, value in self._core.options().items()}

    def connections(self) -> list[Connection]:
        return self._core.connections()

    def statistics(self) -> dict[str, int]:
        """The main gauges and counters. `prometheus_text` has them all."""
        return self._core.statistics()

    def prometheus_text(self) -> str:
        return self._core.prometheus_text()


@contextlib.contextmanager
def _blocking_core(authorize: Authorize | None, options: dict[str, Any]) -> Iterator[_core.Core]:
    core = _core.open_core(node_options(options), None, None, authorize)
    try:
        yield core
    except BaseException:
        core.close()
        raise


@overload
def connect(reference: str, interface: type[R], *, authorize: Authorize | None = None, **options: Any) -> R: ...
@overload
def connect(reference: str, interface: None = None, *, authorize: Authorize | None = None, **options: Any) -> Any: ...


def connect(reference: str, interface: object = None, *, authorize: Authorize | None = None, **options: Any) -> Any:
    """A reference whose calls block, for any number of threads. The arguments are those of Node and Node.connect."""
    with _blocking_core(authorize, options) as core:
        return core.reflect(reference) if interface is None else core.connect(reference, interface_type(interface))


@overload
def balance(name: str, members: Members, interface: type[R], **options: Any) -> R: ...
@overload
def balance(name: str, members: Members, interface: None = None, **options: Any) -> Any: ...


def balance(name: str, members: Members, interface: object = None, **options: Any) -> Any:
    """A balanced reference whose calls block. The options are those of Node and of Node.balance."""
    balancing = {each: options.pop(each) for each in BALANCE_DEFAULTS if each in options}
    with _blocking_core(options.pop("authorize", None), options) as core:
        native = open_cluster(core, name, members, balancing)
        return native.reflect() if interface is None else native.ref(interface_type(interface), None)
