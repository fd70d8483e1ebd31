"""No use of the API crashes the interpreter. Each test has one of its own, in which freed memory is overwritten."""
import signal
import textwrap

import pytest

from rig import SERVERS, run_python, running

PRELUDE = """
import asyncio, gc, multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import errand
from rig import extras, schema, serving, toy, until, until_blocking
from server import Tally

reference = sys.argv[1] + "/service"

def raises(kind, words, act, *arguments):
    try:
        act(*arguments)
    except kind as error:
        assert words in str(error), error
    else:
        assert False, "it raised nothing"
"""


@pytest.fixture
def check():
    with running(*SERVERS["c++"]) as (_, address):
        def run(code, *, status=0, stderr=""):
            done = run_python(PRELUDE + textwrap.dedent(code), address, status=status)
            assert stderr in done.stderr if stderr else done.stderr == "", done.stderr

        yield run


def test_readers_outlive_their_reply_their_node_and_their_schema(check):
    check("""
        service = errand.connect(reference)
        points = service.mirror({"points": [{"x": i} for i in range(50_000)]}).value.points
        default = service.mirror().value.point
        bulk = service.reverse(bytes(1 << 20)).data
        errand.close(service)
        del service
        kept = []

        async def main():
            async with errand.Node() as node:
                actor = node.spawn(toy(parcel=lambda parcel: kept.extend([parcel, errand.current_call()])))
                await actor.parcel({"name": "n" * 100_000, "parts": [b"x"], "counter": Tally()})

        asyncio.run(main())
        gc.collect()
        parcel, call = kept
        assert (points[-1].x, default.x, parcel.name, call.method) == (49_999, 1, "n" * 100_000, "parcel")
        repr(parcel), call.peer, call.identity, call.metadata, call.cancelled, call.deadline
        for act in (bulk.read, parcel.parts[0].read, parcel.counter.add):
            raises(errand.Cancelled, "closed", act)
        raises(errand.InvalidArgument, "has ended", call.set_reply_metadata, "a", "b")
    """)


def test_use_after_close(check):
    check("""
        async def main():
            node = errand.Node()
            service = await node.connect(reference)
            cluster = await node.cluster("service", [sys.argv[1]])
            endpoint = node.messaging().endpoint(service)
            waiting = [service.hang(), endpoint.recv(bytearray(1)), errand.monitor(service)]
            await service.status()
            node.close()
            node.close()
            for pending in waiting:
                await asyncio.gather(pending, return_exceptions=True)
                assert isinstance(pending.exception(), errand.Error)
            for act in (service.add, node.drain, node.options, cluster.members, endpoint.abort, node.connections,
                        lambda: node.listen("127.0.0.1:0"), lambda: node.spawn(Tally()), lambda: endpoint.send(b""),
                        lambda: errand.flush(service), lambda: errand.to_string(service)):
                raises(errand.Cancelled, "closed", act)
            assert errand.connection(service) is None and endpoint.closed

        async def forget_to_close():
            service = await errand.Node().connect(reference)
            return service, service.hang()

        asyncio.run(main())
        service, pending = asyncio.run(forget_to_close())
        pending.cancel(), service.add()
        del service, pending
        gc.collect()

        service = errand.connect(reference)
        with ThreadPoolExecutor(4) as pool:
            calls = [pool.submit(service.hang) for _ in range(3)]
            until_blocking(lambda: service.status().hanging >= 3)
            errand.close(service)
            assert all(isinstance(call.exception(), errand.Cancelled) for call in calls)
    """)


def test_collection_on_other_threads(check):
    check("""
        import queue
        sys.setswitchinterval(1e-5)
        bin = queue.SimpleQueue()

        def collect():
            while bin.get() is not None:
                pass

        async def main():
            async with errand.Node() as node:
                service = await node.connect(reference)
                for _ in range(500):
                    bin.put(await service.open())
                    bin.put((await service.open()).counter)
                    bin.put((await service.reverse(bytes(300_000))).data)

                async def none_left():
                    return (await service.status()).counters == 0

                await until(none_left)
                for act in (service.add, node.close):
                    await asyncio.to_thread(raises, errand.InvalidArgument, "thread of its loop", act)
                bin.put(node)

        thread = threading.Thread(target=collect)
        thread.start()
        try:
            asyncio.run(main())
            service = errand.connect(reference)
            for _ in range(500):
                bin.put(service.open().counter)
                bin.put(service.hang.send())
            until_blocking(lambda: service.status().hanging == service.status().counters == 0)
        finally:
            bin.put(None)
    """)


def test_blocking_calls_release_the_gil_and_work_from_any_thread(check):
    check("""
        service = errand.connect(reference)

        def work(seed):
            data = bytes([seed]) * 300_000
            for _ in range(20):
                assert service.reverse(data).data.read() == data
            return [service.add().total for _ in range(500)]

        with ThreadPoolExecutor(9) as pool:
            hanging = service.hang.send()
            waiter = pool.submit(hanging.result)
            totals = [total for each in pool.map(work, range(8)) for total in each]
            assert sorted(totals) == list(range(1, 4001)) and not waiter.done()
            hanging.cancel()
            assert isinstance(waiter.exception(), errand.Cancelled)
    """)


@pytest.mark.parametrize("others", [0, 1])
def test_ctrl_c_stops_a_blocking_call_and_cancels_it(check, others):
    check(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        service, watcher = errand.connect(reference), errand.connect(reference)
        # Another thread that waits first is the one that runs the node.
        for _ in range({others}):
            threading.Thread(target=raises, args=(errand.Cancelled, "", service.hang), daemon=True).start()
        until_blocking(lambda: watcher.status().hanging == {others})

        def interrupt():
            until_blocking(lambda: watcher.status().hanging == {others} + 1)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        raises(KeyboardInterrupt, "", service.hang)
        until_blocking(lambda: watcher.status().cancelled == 1)
        assert service.add().total == 1
    """)


def test_ctrl_c_and_exit_in_a_loop(check):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)

        async def run():
            {}
            await asyncio.Event().wait()

        async def main():
            async with errand.Node() as node:
                await node.spawn(toy(run=run)).run()

        asyncio.run(main())
    """
    check(code.format("os.kill(os.getpid(), signal.SIGINT)"), status=-signal.SIGINT, stderr="KeyboardInterrupt")
    check(code.format("sys.exit(3)"), status=3)


def test_fork(check):
    check("""
        def child(_):
            global service, reply, bulk, pending
            for act in (service.add, lambda: reply.value, lambda: doubles[0], lambda: bytes(doubles), bulk.read,
                        pending.result, lambda: schema.Everything(doubles=doubles)):
                raises(errand.InvalidArgument, "forked child", act)
            errand.close(service)
            repr(reply)
            del service, reply, bulk, pending
            gc.collect()
            assert kept == bytes(1 << 20)
            return errand.connect(reference).add().total

        def failing(_):
            errand.connect(reference).fail(code=errand.Code.DEADLINE_EXCEEDED)

        service = errand.connect(reference)
        reply = service.mirror({"doubles": range(500_000)})
        doubles = reply.value.doubles
        kept = service.reverse(bytes(1 << 20)).data.read()
        bulk = service.reverse(bytes(1 << 20)).data
        pending = service.hang.send()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            assert sorted(pool.map(child, range(4), 1)) == [1, 2, 3, 4]
            raises(errand.DeadlineExceeded, "as asked", pool.map, failing, [0])
        assert (service.add().total, bulk.read(), service.status().hanging) == (5, kept, 1)

        async def main():
            def in_child():
                node.close()
                raises(errand.InvalidArgument, "forked child", actor.run)

            def run():
                process = multiprocessing.get_context("fork").Process(target=in_child)
                process.start()
                process.join()
                return str(process.exitcode)

            async with errand.Node() as node, serving(toy(run=run)) as (_, served):
                actor = await node.connect(served)
                assert [(await actor.run()).text for _ in range(2)] == ["0", "0"]

        asyncio.run(main())
        if (pid := os.fork()) == 0:
            sys.exit(0)
        assert os.waitpid(pid, 0)[1] == 0 and service.add().total == 6
    """)


def test_exit_with_calls_in_flight(check):
    for _ in range(3):
        check("""
            import contextlib
            service = errand.connect(reference)
            held = [service.hang.send(), service.reverse.send(bytearray(8 << 20))]
            rounds = [0, 0]

            def call_for_ever():
                while True:
                    with contextlib.suppress(errand.Error):
                        service.reverse(bytes(100_000)).data.read()
                        rounds[0] += 1

            async def serve_for_ever():
                async def run():
                    await asyncio.sleep(0)

                node = errand.Node()
                actor = node.spawn(toy(run=run, pair=lambda: time.sleep(0.001)))
                while True:
                    with contextlib.suppress(errand.Error):
                        await asyncio.gather(actor.run(), actor.pair(), return_exceptions=True)
                        rounds[1] += 1

            for target in (call_for_ever, call_for_ever, lambda: asyncio.run(serve_for_ever())):
                threading.Thread(target=target, daemon=True).start()
            until_blocking(lambda: min(rounds) > 5)
        """)


def test_python_code_that_runs_inside_errand(check):
    check("""
        class Sly:
            def __init__(self, act):
                self.act = act

            def __index__(self):
                self.act()
                return 1

        service = errand.connect(reference)
        value = {"int8": Sly(lambda: value.clear()), "text": "x" * 1000}
        assert service.mirror(value).value.int8 == 1
        service.add(Sly(lambda: raises(errand.Deadlock, "inside another", service.add)))
        service.add(Sly(lambda: raises(errand.Deadlock, "cannot be closed", errand.close, service)))

        for kind in (errand.Struct, errand.Ref, errand.Pending, errand.Bulk, errand.Call, errand.List):
            raises(TypeError, "", kind)
            raises(TypeError, "", object.__new__, kind)
        raises(TypeError, "", errand.Bulk.read, service)

        async def main():
            async with errand.Node() as node:
                def authorize(peer):
                    raises(errand.Deadlock, "must not use", server.options)
                    doomed.clear()
                    return True

                async with serving(toy(run=lambda: server.close()), authorize=authorize) as (server, served):
                    doomed = [server.spawn(Tally(), owned=True)]
                    actor = await node.connect(served)
                    outcomes = await asyncio.gather(actor.run(), actor.run(), return_exceptions=True)
                    assert isinstance(outcomes[1], errand.Error) and server.closed and not doomed

                blocking = errand.connect(reference)
                actor = node.spawn(toy(run=lambda: str(blocking.add(0).total)))
                assert (await actor.run()).text == "2"
                pending = actor.run()
                pending.add_done_callback(lambda _: node.close())
                await pending

        asyncio.run(main())
    """)
