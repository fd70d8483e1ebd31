"""The cache's client in Python. As a program: client.py put|get [MEMBERS [PAGES]]."""
import asyncio
import collections
import contextlib
import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import errand

schema = errand.load(Path(__file__).with_name("block_cache.capnp"))

PAGE_BYTES = 64 << 10
REPLICAS = 2
HOP_TIMEOUT = 2.0

#: By key. A page is PAGE_BYTES of a NumPy array, a torch tensor or any buffer.
Pages = Mapping[str, Any]


class Client:
    """Splits batches of pages over the nodes that own their keys, as client.h does."""

    def __init__(self, cluster: errand.Cluster[Any]) -> None:
        self._cluster = cluster

    @classmethod
    async def open(cls, node: errand.Node, members: str) -> "Client":
        cluster = await node.cluster("cache", members, schema.Store, hedge_after=0.01)
        await asyncio.wait_for(cluster.changed_since(0), 10)
        return cls(cluster)

    async def put(self, pages: Pages) -> None:
        """Raises unless every page has reached a node."""
        await asyncio.gather(*(self._put(chain, group) for chain, group in self._split(pages).items()))

    async def get(self, pages: Pages) -> set[str]:
        """Fills the pages that it finds, and returns their keys. Raises if no replica of some page answers."""
        found = await asyncio.gather(*(self._get(chain, group) for chain, group in self._split(pages).items()))
        return set().union(*found)

    def _split(self, pages: Pages) -> Mapping[tuple[str, ...], Pages]:
        groups: dict[tuple[str, ...], dict[str, Any]] = collections.defaultdict(dict)
        for key, page in pages.items():
            chain = sorted(self._cluster.owners(key, REPLICAS), key=lambda member: not self._cluster.usable(member))
            if not chain:
                raise errand.NotFound("the cache has no nodes")
            groups[tuple(chain)][key] = page
        return groups

    async def _put(self, chain: tuple[str, ...], pages: Pages) -> None:
        """The first member that takes the pages passes them on to the rest."""
        try:
            await self._cluster.member(chain[0]).put(
                keys=list(pages), pages=list(pages.values()), chain=chain[1:], _timeout=HOP_TIMEOUT * len(chain)
            )
        except errand.Error:
            if len(chain) == 1:
                raise
            await self._put(chain[1:], pages)

    async def _get(self, chain: tuple[str, ...], pages: Pages) -> set[str]:
        """Asks the first replica, hedged by the others. One that has restarted is empty, so each is then asked."""
        found = await self._fetch(self._cluster.among(chain), pages)
        for member in filter(self._cluster.usable, chain):
            if missing := {key: page for key, page in pages.items() if key not in found}:
                with contextlib.suppress(errand.Error):
                    found |= await self._fetch(self._cluster.member(member), missing)
        return found

    @staticmethod
    async def _fetch(store: Any, pages: Pages) -> set[str]:
        reply = await store.get(keys=list(pages), _timeout=HOP_TIMEOUT)
        hits = [key for key, found in zip(pages, reply.found) if found]
        if reply.pages.size != len(hits) * PAGE_BYTES:
            raise errand.ProtocolError("pages are missing")
        await reply.pages.read_into([pages[key] for key in hits])
        return set(hits)


def contents(key: str) -> bytes:
    return hashlib.shake_128(key.encode()).digest(PAGE_BYTES)


async def main(action: str, members: str = "127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003", count: str = "256") -> None:
    keys = [f"python-{number}" for number in range(int(count))]
    async with errand.Node() as node:
        client = await Client.open(node, members)
        if action == "put":
            await client.put({key: contents(key) for key in keys})
            print(f"{len(keys)} pages put")
            return
        pages = {key: bytearray(PAGE_BYTES) for key in keys}
        found = await client.get(pages)
    if wrong := [key for key in found if pages[key] != contents(key)]:
        sys.exit(f"{len(wrong)} pages are wrong")
    print(f"{len(found)} of {len(keys)} pages found")


if __name__ == "__main__":
    if sys.argv[1:2] not in (["put"], ["get"]) or len(sys.argv) > 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
