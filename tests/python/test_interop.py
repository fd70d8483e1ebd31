"""C++ and Python on each side in turn. CTest runs these on every transport."""
import asyncio
import subprocess

import numpy
import pytest

import errand
from rig import PATIENCE, SERVERS, TRANSPORT, running, schema, until, until_blocking
from server import ERRORS, Tally

pytestmark = pytest.mark.transport


def test_a_native_client_calls_a_python_server():
    with running(*SERVERS["python"]) as (_, address):
        done = subprocess.run([*SERVERS["c++"], address], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr, done.stdout.strip()) == (0, "", TRANSPORT)


def test_a_blocking_client(address):
    with errand.connect(address + "/service") as service:
        assert errand.connection(service).transport == TRANSPORT
        assert service.mirror(value=schema.sample).value == schema.sample
        assert errand.metadata(service.status(_metadata={"who": "me"})) == {"who": "me"}

        data = numpy.arange(3 << 20, dtype=numpy.uint8)
        assert service.reverse(data=data).data.read() == data[::-1].tobytes()

        for amount in range(1, 1001):
            service.write(amount)
        errand.flush(service)
        service.add.one_way()
        assert service.add().total == 500_502

        counter = service.open.send().pipeline("counter")
        assert counter.add(5).total == 5
        # Another connection sees the hold go, though this one makes no further call.
        with errand.connect(address + "/service") as watcher:
            assert watcher.status().counters == 1
            del counter
            until_blocking(lambda: watcher.status().counters == 0)


async def test_errors_keep_their_code_delivery_and_details(node, address):
    service = await node.connect(address + "/service")
    for code, kind in ERRORS.items():
        with pytest.raises(kind, match="service.fail to 127.0.0.1.* failed: as asked") as caught:
            await service.fail(code=code)
        error = caught.value
        assert (error.code, error.delivery) == (code, errand.Delivery.DELIVERED)
        assert (error.application_code, error.details) == (42, b"why")
    with pytest.raises(errand.NotFound) as caught:
        await (await node.connect(address + "/nobody", schema.Service)).add()
    assert caught.value.delivery == errand.Delivery.NOT_DELIVERED


async def test_cancelling_a_task_or_a_deadline_cancels_the_handler(node, address):
    service = await node.connect(address + "/service")

    async def has_status(**wanted):
        return wanted.items() <= errand.to_dict(await service.status()).items()

    async def hang():
        await service.hang()

    task = asyncio.create_task(hang())
    await until(lambda: has_status(hanging=1))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await until(lambda: has_status(hanging=0, cancelled=1))

    with pytest.raises(errand.DeadlineExceeded):
        await service.hang(_timeout=0.05)
    await until(lambda: has_status(hanging=0))


async def test_references_pipelining_streams_and_many_calls(node, address):
    service = await node.connect(address + "/service")
    opening = service.open()
    counter = opening.pipeline("counter")
    assert not opening.done()
    replies = await asyncio.gather(*(counter.add() for _ in range(3000)))
    assert [reply.total for reply in replies] == list(range(1, 3001))
    assert (await opening.pipeline("counter").add()).total == 3001
    assert (await service.poke((await opening).counter)).total == 3002

    mine = Tally()
    assert (await service.poke(counter=mine)).total == mine.total == 1

    for amount in range(1, 1001):
        await service.write(amount)
    await errand.flush(service)
    await service.add.one_way(amount=10)
    assert (await service.add()).total == 500_511
    await service.write(0)
    with pytest.raises(errand.Declined, match="nothing to add"):
        await errand.flush(service)


async def test_bulk_fields_and_messages(node, address):
    service = await node.connect(address + "/service")
    endpoint = node.messaging().endpoint(service)
    for size in (0, 1, 5000, 5 << 20):
        data = numpy.random.default_rng(size).integers(0, 256, size, dtype=numpy.uint8)
        into = numpy.zeros_like(data)
        reply = await service.reverse(data=numpy.array_split(data, 3), _into={"data": numpy.array_split(into, 2)})
        assert reply.data.size == size
        assert numpy.array_equal(into, data[::-1])

        bouncing = service.bounce(tag=2**63, size=size)
        await endpoint.send(data, 2**63)
        assert await endpoint.am_recv() == data.tobytes()
        await bouncing
    if TRANSPORT not in ("shm", "tcp"):
        assert node.statistics()["bytes_rdma_read"] >= 5 << 20
