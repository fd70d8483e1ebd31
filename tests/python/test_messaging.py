"""Tags and active messages."""
import asyncio
import contextlib

import numpy
import pytest

import errand

pytestmark = pytest.mark.transport


@contextlib.asynccontextmanager
async def listening(node):
    """Gives another node's messenger, and an endpoint to it."""
    async with errand.Node() as server:
        yield server.messaging(), node.messaging().endpoint(server.listen("127.0.0.1:0"))


async def test_a_listener_echoes_as_in_ucxx(node):
    async def on_accept(endpoint):
        buffer = numpy.empty(1 << 20)
        await endpoint.recv(buffer)
        await endpoint.send(buffer + 1)

    async with listening(node) as (server, endpoint):
        server.on_accept(on_accept)
        sent, received = numpy.arange(float(1 << 20)), numpy.empty(1 << 20)
        await endpoint.send(sent)
        assert await endpoint.recv(received) == (0, sent.nbytes, endpoint)
        assert numpy.array_equal(received, sent + 1)
        await endpoint.close()
        assert endpoint.closed
        with pytest.raises(errand.Error):
            await endpoint.send(b"late")


async def test_tags_match_by_mask_and_in_order(node):
    async with listening(node) as (server, endpoint):
        for tag, payload in [(0x11, b"first"), (0x22, b"other"), (0x12, b"third")]:
            await endpoint.send(payload, tag)
        buffer = bytearray(5)
        assert (await server.recv(buffer, 0x22)).size == 5 and buffer == b"other"
        assert server.probe(0x10, mask=0xF0).tag == 0x11 and server.probe(0x33) is None
        assert (await server.recv(buffer, 0x10, mask=0xF0)).tag == 0x11 and buffer == b"first"
        with pytest.raises(errand.TooLarge) as caught:
            await server.recv(bytearray(2), 0x12)
        assert caught.value.size == 5
        with pytest.raises(ValueError, match="a tag must be from 0"):
            endpoint.send(b"", -1)


async def test_a_receive_that_gives_up_takes_no_later_message(node):
    async with listening(node) as (server, endpoint):
        buffer = bytearray(4)
        with pytest.raises(errand.DeadlineExceeded):
            await server.recv(buffer, 1, timeout=0.001)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(server.recv(buffer, 1), 0.001)
        sending = endpoint.send(b"late", 1, sync=True)
        await server.recv(buffer, 1)
        await sending
        assert buffer == b"late"


@pytest.mark.parametrize("receiver", [7, ("owner", 2**40)])
async def test_active_messages_reach_their_handler(node, receiver):
    async def handler(message):
        if message.header == b"refuse":
            raise errand.PermissionDenied("not for you")
        if message.header == b"echo":
            buffer = bytearray(message.size)
            await message.read_into(buffer)
            await message.endpoint.am_send(buffer, header=b"back")

    async with listening(node) as (server, endpoint):
        server.on_message(receiver, handler)
        for payload in (b"small", bytes(range(256)) * 8192):
            await endpoint.am_send(payload, receiver, header=b"echo")
            message = await endpoint.pull()
            assert (message.header, await message.read()) == (b"back", payload)
            for header, kind in [(b"refuse", errand.PermissionDenied), (b"ignore", errand.Declined)]:
                with pytest.raises(kind):
                    await endpoint.am_send(payload, receiver, header=header, sync=True)
        server.on_message(receiver, None)
        with pytest.raises(errand.Unimplemented):
            await endpoint.am_send(b"x", receiver, sync=True)
