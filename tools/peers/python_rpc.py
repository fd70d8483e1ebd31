"""Usage: python_rpc.py LINE SECONDS

Errand, pycapnp and grpcio with Python at both ends, in two processes. The client is the same for all: one task that
makes calls in turn for the round trip, and 128 such tasks for the rate. Each call echoes 64 bytes, which are checked.
"""
import asyncio
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TASKS = 128
BULK_BYTES = 4 << 20
#: As in `errand bench`, each bulk call writes and checks 64 words that are spread over its payload.
SAMPLED = slice(None, None, BULK_BYTES // 8 // 64)
SCHEMA = Path(__file__).with_name("echo.capnp")
SINK_SCHEMA = Path(__file__).parent.parent / "errand" / "echo.capnp"
PAYLOADS = [bytes([number]) * 64 for number in range(256)]


async def announce_and_serve(address):
    print(address, flush=True)
    await asyncio.Event().wait()


def errand_options(line):
    # The C++ line for bulk data over shared memory spins too.
    return {"transports": line[-3:], "waiting": "spin" if line == "errand-bulk-shm" else "adaptive"}


async def serve_errand(line):
    import errand
    import numpy

    class Echo(errand.load(SCHEMA).Echo.Actor):
        async def echo(self, data):
            return data

    class Sink(errand.load(SINK_SCHEMA).Sink.Actor):
        memory = numpy.zeros(BULK_BYTES // 8, numpy.uint64)

        async def sink(self, data, seed):
            size = await data.read_into(self.memory)
            assert self.memory[SAMPLED].tobytes() == seed.to_bytes(8, "little") * 64
            return size

    async with errand.Node(**errand_options(line)) as node:
        node.publish("actor", Sink() if "bulk" in line else Echo())
        await announce_and_serve(node.listen("127.0.0.1:0") + "/actor")


async def serve_pycapnp(_):
    import capnp

    class Echo(capnp.load(str(SCHEMA)).Echo.Server):
        async def echo(self, data, **_):
            return data

    async def accept(stream):
        await capnp.TwoPartyServer(stream, bootstrap=Echo()).on_disconnect()

    async with capnp.kj_loop():
        server = await capnp.AsyncIoStream.create_server(accept, "127.0.0.1", 0)
        await announce_and_serve(server.sockets[0].getsockname()[1])


async def serve_grpcio(_):
    import grpc

    async def echo(data, _):
        return data

    # Raw bytes, so gRPC is spared Protocol Buffers.
    handler = grpc.method_handlers_generic_handler("Echo", {"echo": grpc.unary_unary_rpc_method_handler(echo)})
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    await announce_and_serve(f"127.0.0.1:{port}")


@contextlib.asynccontextmanager
async def connect(line, address):
    """Gives a function that makes a call, and one that takes the bytes from its reply."""
    if line == "pycapnp":
        import capnp

        async with capnp.kj_loop():
            client = capnp.TwoPartyClient(await capnp.AsyncIoStream.create_connection(host="127.0.0.1", port=int(address)))
            yield client.bootstrap().cast_as(capnp.load(str(SCHEMA)).Echo).echo, lambda reply: reply.data
    elif line == "grpcio":
        import grpc

        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            yield channel.unary_unary("/Echo/echo"), lambda reply: reply
    else:
        import errand

        async with errand.Node(**errand_options(line)) as node:
            ref = await node.connect(address)
            yield ref.sink if "bulk" in line else ref.echo, lambda reply: reply.data


async def round_trip_us(call, data_of, seconds):
    times = []
    end = time.perf_counter() + seconds
    for payload in itertools.cycle(PAYLOADS):
        if (start := time.perf_counter()) > end:
            return statistics.median(times) * 1e6
        assert data_of(await call(payload)) == payload
        times.append(time.perf_counter() - start)


async def calls_per_s(call, data_of, seconds):
    async def repeat(payload):
        count = 0
        while time.perf_counter() < start + seconds:
            assert data_of(await call(payload)) == payload
            count += 1
        return count

    start = time.perf_counter()
    return sum(await asyncio.gather(*map(repeat, PAYLOADS[:TASKS]))) / (time.perf_counter() - start)


async def bulk_gbps(call, _, seconds):
    import numpy

    array = numpy.ones(BULK_BYTES // 8, numpy.uint64)
    start = time.perf_counter()
    for seed in itertools.count(1):
        array[SAMPLED] = seed
        assert (await call(array, seed)).sizeBytes == BULK_BYTES
        if (elapsed := time.perf_counter() - start) > seconds:
            return seed * BULK_BYTES / elapsed / 1e9


async def measure(line, address, seconds):
    figures = {"bulk_GBps": bulk_gbps} if "bulk" in line else {"rtt_p50_us": round_trip_us, "calls_per_s": calls_per_s}
    async with connect(line, address) as client:
        for name, figure in figures.items():
            await figure(*client, seconds / 2)  # To warm up.
            print(line, name, await figure(*client, seconds))


def measure_blocking(line, address, seconds):
    import errand

    with errand.connect(address, **errand_options(line)) as ref:
        times = []
        end = time.perf_counter() + 1.5 * seconds
        while (start := time.perf_counter()) < end:
            payload = PAYLOADS[len(times) % len(PAYLOADS)]
            assert ref.echo(payload).data == payload
            times.append(time.perf_counter() - start)
    print(line, "rtt_p50_us", statistics.median(times[len(times) // 3:]) * 1e6)


def main(line, argument):
    if line == "serve":
        return asyncio.run({"pycapnp": serve_pycapnp, "grpcio": serve_grpcio}.get(argument, serve_errand)(argument))
    with subprocess.Popen([sys.executable, __file__, "serve", line], stdout=subprocess.PIPE, text=True) as server:
        try:
            arguments = line, server.stdout.readline().strip(), float(argument)
            if "bulk" in line:  # As `errand bench` does.
                for process, cpu in zip((server.pid, 0), sorted(os.sched_getaffinity(0))):
                    os.sched_setaffinity(process, {cpu})
            measure_blocking(*arguments) if "blocking" in line else asyncio.run(measure(*arguments))
        finally:
            server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
