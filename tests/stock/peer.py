"""pycapnp as a peer of the errand command: peer.py SCHEMA IMPORT_DIR [capnp://HOST:PORT]. With no address, it serves."""
import asyncio
import os
import sys

import capnp

schema = capnp.load(sys.argv[1], imports=[sys.argv[2], os.path.join(sys.prefix, "include"), "/usr/include"])


class Echo(schema.Echo.Server):
    async def echo(self, data, **_):
        return data


async def serve():
    async def accept(stream):
        await capnp.TwoPartyServer(stream, bootstrap=Echo()).on_disconnect()

    server = await capnp.AsyncIoStream.create_server(accept, "127.0.0.1", 0)
    print(f"listening on capnp://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


async def call(address):
    host, port = address.removeprefix("capnp://").rsplit(":", 1)
    client = capnp.TwoPartyClient(await capnp.AsyncIoStream.create_connection(host=host, port=int(port)))
    echo = client.bootstrap().cast_as(schema.Echo)
    sent = [bytes([size]) * size * 500 for size in range(100)]
    replies = await asyncio.gather(*(echo.echo(data) for data in sent))
    assert [bytes(reply.data) for reply in replies] == sent
    try:
        await client.bootstrap().cast_as(schema.Sink).sink()
        raise AssertionError("the echo actor answered as a sink")
    except capnp.KjException as error:
        assert error.type == "UNIMPLEMENTED", error
    print(f"{len(replies)} echoes")


asyncio.run(capnp.run(call(sys.argv[3]) if len(sys.argv) > 3 else serve()))
