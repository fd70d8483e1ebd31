"""Balanced references."""
from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

from . import _core
from ._errors import WrongType, WrongValue
from ._options import balance_options

R = TypeVar("R")

#: Addresses, addresses with their weights, or text: `etcd://...`, `srv://NAME`, `dns://HOST:PORT` or `A,B,C`.
Members = str | Iterable[str] | Mapping[str, int]


def _weights(members: Iterable[str] | Mapping[str, int]) -> dict[str, int]:
    if isinstance(members, str):
        raise WrongType("expected a list of addresses, got one str")
    weights = dict(members) if isinstance(members, Mapping) else dict.fromkeys(members, 1)
    for address, weight in weights.items():
        if not isinstance(weight, int) or not 1 <= weight <= 65535:
            raise WrongValue(f"the weight of {address} must be from 1 to 65535, not {weight!r}")
    return weights


def open_cluster(core: _core.Core, name: str, members: Members, options: Mapping[str, Any]) -> _core.Cluster:
    return core.cluster(name, members if isinstance(members, str) else _weights(members), balance_options(options))


class Cluster(Generic[R]):
    """The actors that several nodes publish under one name. `Node.cluster` makes one."""

    def __init__(self, native: _core.Cluster, interface: _core.Type) -> None:
        self._native = native
        self._interface = interface
        #: Balanced over all the members.
        self.ref: R = native.ref(interface, None)

    def among(self, addresses: Iterable[str]) -> R:
        """To the first of these members that is serving. Retries and hedges go to the others."""
        ref: R = self._native.ref(self._interface, addresses)
        return ref

    def member(self, address: str) -> R:
        """To one member, with retries."""
        return self.among([address])

    def members(self) -> dict[str, int]:
        """Each address, with its weight."""
        return self._native.members()

    def set_members(self, members: Iterable[str] | Mapping[str, int]) -> None:
        """Replaces the members, until their source has news."""
        self._native.set_members(_weights(members))

    def version(self) -> int:
        """Counts the changes of the members. It is 0 until they are first known."""
        return self._native.version()

    def changed_since(self, version: int) -> _core.Pending[None]:
        """Ends once `version()` is another."""
        return self._native.changed_since(version)

    def owners(self, key: str | bytes, count: int = 1) -> list[str]:
        """The addresses of a key's first owners, in the order in which consistent_hash tries them."""
        return self._native.owners(key, count)

    def usable(self, address: str) -> bool:
        """False if it is no member, or is known to be unreachable, silent, draining or not serving."""
        return self._native.usable(address)
