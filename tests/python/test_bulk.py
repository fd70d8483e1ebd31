"""Bulk fields, from and into whatever has the buffer protocol or DLPack."""
import array
import asyncio
import mmap
import tracemalloc
import weakref

import numpy
import pytest

import errand
from rig import BUILD, run_python, serving, toy, until
from tensors import COPIED, OPENCL, READ_ONLY, HandMade, OnlyDlpack

MIB = 1 << 20


def pattern(size):
    return (numpy.arange(size) % 251).astype(numpy.uint8)


def test_every_kind_of_source_and_destination(native):
    data = pattern(MIB)
    sources = [
        data.tobytes(), bytearray(data), memoryview(data), data.view(numpy.float32).reshape(512, -1), OnlyDlpack(data),
        array.array("I", data.tobytes()), (data[:5], b"", OnlyDlpack(data[5:].reshape(1, -1))),
        HandMade(data.ctypes.data - 8, MIB, flags=READ_ONLY, offset=8),
    ]
    for source in sources:
        assert native.reverse(source).data.read() == data[::-1].tobytes()
    for wrap in (lambda into: into, OnlyDlpack, lambda into: list(into.reshape(16, -1)), memoryview):
        into = numpy.zeros_like(data)
        assert native.reverse(data).data.read_into(wrap(into)) == MIB
        assert numpy.array_equal(into, data[::-1])
    with mmap.mmap(-1, 2 * MIB) as mapped:
        assert native.reverse(data, _into={"data": mapped}).data.size == MIB
        assert mapped[:MIB] == data[::-1].tobytes()
    assert native.reverse().data.read() == b""


def test_ranges_and_fetching_twice(native):
    data = pattern(MIB)
    into = bytearray(6)
    native.reverse(data).data.read_into(into, offset=10)
    assert into == data[::-1][10:16].tobytes()
    reply = native.reverse(data)
    with pytest.raises(errand.TooLarge):
        reply.data.read_into(into)
    reply.data.read_into(into, ranges=[(1000, 4), (0, 2)])
    assert into == data[::-1][[1000, 1001, 1002, 1003, 0, 1]].tobytes()
    with pytest.raises(errand.InvalidArgument, match="has been fetched"):
        reply.data.read()


def test_memory_that_would_be_misread_is_refused_by_name(native):
    square = pattern(16).reshape(4, 4)
    for source, message in [
        (square.T, "not contiguous"), (square[:, ::2], "not contiguous"), (OnlyDlpack(square.T), "not contiguous"),
        (memoryview(b"abcd")[::-1], "not contiguous"), (numpy.array([object()]), "holds Python objects"),
        ([b"", square.T], "piece 1: .*not contiguous"), ("text", "expected an object with the buffer protocol"),
        (HandMade(1, 1, OPENCL), "device of DLPack type 4"), (HandMade(0, 1), "has no memory"),
    ]:
        with pytest.raises(errand.InvalidArgument, match="Service.reverse: data: .*" + message):
            native.reverse(source)
    frozen = square.copy()
    frozen.flags.writeable = False
    for destination, message in [
        (b"1234", "read-only"), (frozen, "read-only"), (HandMade(1, 1, flags=READ_ONLY), "read-only"),
        (HandMade(1, 1, flags=COPIED), "only a copy"), (square.T, "not contiguous"),
        (numpy.zeros(1, [("Of", "i4"), ("b", "O")]), "holds Python objects"),
    ]:
        with pytest.raises(errand.InvalidArgument, match="_into: data: .*" + message):
            native.reverse(b"1", _into={"data": destination})
        with pytest.raises(errand.InvalidArgument, match=message):
            native.reverse(b"1").data.read_into(destination)


@pytest.mark.transport
async def test_an_array_is_sent_in_place(node):
    data, pool = pattern(8 * MIB), numpy.zeros(8 * MIB, numpy.uint8)

    async with serving(toy(put=lambda value: value.read_into(pool))) as (server, reference):
        actor = await node.connect(reference)
        tracemalloc.start()
        try:
            assert (await actor.put(data)).size == data.size
            assert tracemalloc.get_traced_memory()[1] < MIB
        finally:
            tracemalloc.stop()
        assert numpy.array_equal(pool, data)
        # The server sees a change that was made after the call, so nothing had been copied by then.
        call = actor.put(data)
        data[-1] = 255
        await call
        assert pool[-1] == 255


@pytest.mark.transport
async def test_lent_memory_lives_until_errand_is_done_with_it(start_toy):
    go_on = asyncio.Event()
    made = []

    def make(size):
        data = pattern(size)
        made.append(weakref.ref(data))
        return data

    async def put(value):
        await go_on.wait()
        assert await value.read() == pattern(4 * MIB).tobytes()

    actor = await start_toy(put=put, get=make)
    resizable = bytearray(pattern(4 * MIB))
    calls = [actor.put(make(4 * MIB)), actor.put(OnlyDlpack(make(4 * MIB))), actor.put(resizable)]
    assert all(each() is not None for each in made)
    with pytest.raises(BufferError):
        resizable.clear()
    go_on.set()
    await asyncio.gather(*calls)
    resizable.clear()

    reply = await actor.get(4 * MIB)
    assert made[-1]() is not None
    assert await reply.value.read() == pattern(4 * MIB).tobytes()
    await actor.get(4 * MIB)  # Dropping the reply declines its field.
    await until(lambda: all(each() is None for each in made))


@pytest.mark.transport
async def test_a_cancelled_fetch_has_let_go_of_its_destination(start_toy):
    actor = await start_toy(get=lambda size: bytes(size))
    into = bytearray(64 * MIB)
    fetch = (await actor.get(len(into))).value.read_into(into)
    fetch.cancel()
    with pytest.raises(asyncio.CancelledError):
        await fetch
    into.clear()
    assert await (await actor.get(3)).value.read() == bytes(3)


async def test_one_way_and_streaming_calls_leave_the_memory_free(start_toy):
    received = []

    async def put(value):
        received.append(await value.read())

    actor = await start_toy(put=put, feed=put)
    data = bytearray(b"a" * MIB)
    sending = actor.put.one_way(data), actor.feed(data)
    data.clear()
    await asyncio.gather(*sending, errand.flush(actor))
    assert received == [b"a" * MIB] * 2


async def test_a_field_is_passed_on_without_being_kept(node):
    pool = bytearray(4 * MIB)
    async with serving(toy(put=lambda value: value.read_into(pool))) as (_, last):
        async with serving(toy(put=lambda value: onward.put(value))) as (middle, reference):
            onward = await middle.connect(last)
            assert (await (await node.connect(reference)).put(pattern(4 * MIB))).size == 4 * MIB
            assert middle.statistics()["bytes_forwarded"] == 4 * MIB
    assert pool == pattern(4 * MIB).tobytes()


async def test_registered_memory_is_kept_until_it_is_released(node):
    memory = bytearray(MIB)
    registration = node.register(memory)
    with pytest.raises(BufferError):
        memory.clear()
    registration.release()
    memory.clear()


@pytest.mark.transport
def test_gpu_tensors_take_the_device_path(native_address):
    # The model's addresses fault if the CPU touches them.
    run_python("""
        import asyncio, sys, errand
        from tensors import on_gpu

        async def main():
            data = bytes(range(256)) * 16384
            tensor = on_gpu(len(data))
            async with errand.Node() as node:
                service = await node.connect(sys.argv[1] + "/service")
                await service.reverse(data, _into={"data": tensor})
                assert await (await service.reverse(tensor)).data.read() == data
                await service.reverse.one_way(tensor)
                assert tensor.streams == [1, 1, 1]
                figures = node.statistics()
                assert figures["bytes_device_staged"] + figures["bytes_rdma_read"] >= len(data)
                try:
                    service.reverse([tensor, data])
                    assert False
                except errand.InvalidArgument as error:
                    assert "on one device" in str(error)

        asyncio.run(main())
    """, native_address, LD_LIBRARY_PATH=str(BUILD / "tests" / "cuda"))
