"""The service of peer.cpp, in Python. As a program it serves, and prints its address."""
import asyncio
import weakref
from pathlib import Path

import errand

HERE = Path(__file__).parent
schema = errand.load(HERE / "service.capnp")
ERRORS = {kind.code: kind for kind in errand.Error.__subclasses__()}


class Tally(schema.Counter.Actor):
    total = 0

    def add(self, amount):
        self.total += amount
        return self.total


class Server(schema.Service.Actor):
    def __init__(self, node):
        self.messenger = node.messaging()
        self.total = self.hanging = self.cancelled = 0
        self.counters = weakref.WeakSet()

    async def add(self, amount):
        self.total += amount
        return self.total

    async def mirror(self, value):
        # Through Python's own values, so that both conversions are tested. What was not set stays so.
        def copy(item):
            if isinstance(item, errand.Struct):
                return {name: copy(item[name]) for name in dir(item) if errand.has(item, name)}
            return [copy(each) for each in item] if isinstance(item, errand.List) else item

        return copy(value)

    async def reverse(self, data):
        buffer = bytearray(data.size)
        await data.read_into(buffer)
        buffer.reverse()
        return buffer

    async def open(self):
        counter = Tally()
        self.counters.add(counter)
        return counter

    async def poke(self, counter):
        return (await counter.add()).total

    async def write(self, amount):
        if amount == 0:
            raise errand.Declined("nothing to add")
        self.total += amount

    async def fail(self, code):
        raise ERRORS[code]("as asked", application_code=42, details=b"why")

    async def hang(self):
        self.hanging += 1
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            self.hanging -= 1
            self.cancelled += 1
            raise

    async def status(self):
        call = errand.current_call()
        call.set_reply_metadata("who", call.metadata.get("who", ""))
        return self.hanging, self.cancelled, len(self.counters)

    async def bounce(self, tag, size):
        buffer = bytearray(size)
        await self.messenger.recv(buffer, tag)
        await self.messenger.caller().am_send(buffer)


async def main():
    async with errand.Node() as node:
        node.publish("service", Server(node))
        print(node.listen("127.0.0.1:0"), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
