"""Python's handlers, and how calls and handlers fit into asyncio."""
import asyncio
import contextvars
import gc
import logging
import pickle
import sys
import threading
import time
import weakref

import pytest

import errand
from rig import extras, schema, serving, toy, until
from server import Tally


async def test_a_node_starts_no_thread_and_leaves_no_task(node, start_toy):
    async def run():
        return str(threading.get_ident())

    actor = await start_toy(run=run)
    assert (await actor.run()).text == str(threading.get_ident())
    assert threading.active_count() == 1
    await until(lambda: len(asyncio.all_tasks()) == 1)


@pytest.mark.parametrize("returned", [(1, "a"), {"right": "a", "left": 1}])
async def test_several_results(start_toy, returned):
    assert await (await start_toy(pair=lambda: returned)).pair() == {"left": 1, "right": "a"}


async def test_one_result_and_none(start_toy):
    actor = await start_toy(run=lambda name: {"bare": "x", "dict": {"text": "x"}, "none": None}[name])
    assert [(await actor.run(name)).text for name in ("bare", "dict", "none")] == ["x", "x", ""]
    with pytest.raises(errand.Unimplemented):
        await actor.pair()


async def test_a_bug_in_a_handler_fails_the_call_and_is_logged(start_toy, caplog):
    actor = await start_toy(run=lambda: 1 / 0, pair=lambda: ("a", 1), loose=lambda value: value.nope)
    for call, message in [(actor.run, "ZeroDivisionError"), (actor.pair, "Toy.pair: left: expected Int32, got str"),
                          (actor.loose, "no field")]:
        with pytest.raises(errand.Failed, match=message):
            await call()
    assert [record.name for record in caplog.records if record.exc_info] == ["errand"] * 3


async def test_a_wrong_actor_is_refused_when_it_is_published(node):
    with pytest.raises(TypeError, match='Toy.run: the schema has no parameter "nmae"; did you mean "name"'):
        node.publish("a", toy(run=lambda nmae: None))
    with pytest.raises(TypeError, match="got the class Tally"):
        node.publish("a", Tally)
    with pytest.raises(errand.InvalidArgument):
        node.publish("no spaces", Tally())
    await until(lambda: node.statistics()["actors"] == 0)


@pytest.mark.parametrize("reentrant", [False, True])
async def test_an_actor_is_serial_unless_it_says_otherwise(start_toy, reentrant):
    events = []
    second_came = asyncio.Event()

    async def run(name):
        events.append(name)
        if name == "b":
            second_came.set()
        await (second_came.wait() if reentrant else asyncio.sleep(0.01))
        events.append(name.upper())

    actor = await start_toy(run=run, reentrant=reentrant)
    await asyncio.gather(actor.run("a"), actor.run("b"))
    assert events == list("abBA" if reentrant else "aAbB")


async def test_a_cancelled_handler_unwinds_before_the_next_starts(start_toy):
    events = []

    async def run(name):
        events.append(name)
        try:
            await (asyncio.Event().wait() if name == "first" else asyncio.sleep(0))
        finally:
            await asyncio.sleep(0.02)
            events.append("unwound")

    actor = await start_toy(run=run)
    first, second = actor.run("first"), actor.run("second")
    await until(lambda: events)
    first.cancel()
    await second
    assert first.cancelled() and events == ["first", "unwound", "second", "unwound"]


async def test_a_handler_has_a_task_from_its_first_line(start_toy):
    variable = contextvars.ContextVar("variable")
    variable.set("from the publisher")
    tasks = []

    async def child():
        return variable.get()

    async def run(name):
        assert variable.get() == "from the publisher"
        variable.set(name)
        tasks.append(task := asyncio.current_task())
        if name.startswith("quick"):
            return name
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        async with asyncio.TaskGroup() as group:
            inner = group.create_task(child())
        assert asyncio.current_task() is task and inner.result() == name
        return variable.get()

    actor = await start_toy(run=run, reentrant=True)
    names = ["quick1", "slow1", "quick2", "quick3", "slow2"]
    assert [reply.text for reply in await asyncio.gather(*map(actor.run, names))] == names
    assert None not in tasks and len(set(tasks)) == len(names)


async def test_a_handler_that_cancels_its_task_harms_no_other(start_toy):
    async def run(name):
        if "cancel" in name:
            asyncio.current_task().cancel()
        if "wait" in name:
            await asyncio.sleep(0.001)
        return name

    actor = await start_toy(run=run, reentrant=True)
    outcomes = await asyncio.gather(*map(actor.run, ["cancel", "wait", "cancel and wait"]), return_exceptions=True)
    assert [outcomes[0].text, outcomes[1].text, type(outcomes[2])] == ["cancel", "wait", errand.Cancelled]


async def test_handlers_may_await_one_future(start_toy):
    shared = asyncio.get_running_loop().create_future()
    waiting = []

    async def run():
        waiting.append(None)
        return await shared

    actor = await start_toy(run=run, reentrant=True)
    calls = [actor.run() for _ in range(5)]
    await until(lambda: len(waiting) == 5)
    shared.set_result("done")
    assert {reply.text for reply in await asyncio.gather(*calls)} == {"done"}


async def test_replies_of_a_serial_actor_share_their_writes(node):
    async def run():
        return "quick"

    async with serving(toy(run=run), transports="tcp", read_environment=False) as (server, reference):
        actor = await node.connect(reference)
        await asyncio.gather(*(actor.run() for _ in range(1000)))
        assert server.statistics()["stream_writes"] < 500


async def test_the_calls_of_a_handler_inherit_its_deadline_and_cancellation(node):
    seen = {}

    async def backend(name):
        seen[name] = errand.current_call()
        await asyncio.Event().wait()

    async def front():
        await asyncio.sleep(0)
        seen["free"] = inner.run("independent", _independent=True, _timeout=1000)
        await inner.run("inherited")

    async with serving(toy(run=backend, reentrant=True)) as (_, reference), serving(toy(run=front)) as (middle, outer):
        inner = await middle.connect(reference)
        call = (await node.connect(outer)).run(_deadline=time.monotonic() + 500)
        await until(lambda: "inherited" in seen)
        assert 400 < seen["inherited"].deadline - time.monotonic() < 600
        assert seen["independent"].deadline - time.monotonic() > 900
        call.cancel()
        await until(lambda: seen["inherited"].cancelled)
        assert not seen["independent"].cancelled
        seen["free"].cancel()


async def test_an_actor_that_awaits_itself_is_told(node):
    async def run(name):
        await asyncio.sleep(0)
        return await itself.run("inner") if name == "outer" else "reached"

    itself = node.spawn(toy(run=run))
    with pytest.raises(errand.Deadlock):
        await itself.run("outer")


async def test_a_backends_application_code_is_not_passed_on(node):
    def backend():
        raise errand.Overloaded("busy", application_code=7)

    inner = node.spawn(toy(run=backend))
    with pytest.raises(errand.Overloaded, match="busy") as caught:
        await node.spawn(toy(run=lambda: inner.run())).run()
    assert caught.value.application_code == 0
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.delivery) == (errand.Overloaded, str(caught.value), errand.Delivery.DELIVERED)


async def test_asyncio_takes_a_call_as_a_future_and_as_a_coroutine(start_toy):
    async def run(name):
        await asyncio.sleep(1000 if name == "slow" else 0)
        return name

    actor = await start_toy(run=run, reentrant=True)
    assert (await asyncio.create_task(actor.run("a"))).text == "a"
    assert (await asyncio.wait_for(asyncio.shield(actor.run("b")), 1000)).text == "b"
    async with asyncio.TaskGroup() as group:
        task = group.create_task(actor.run("c"))
    assert task.result().text == "c"
    slow, done = actor.run("slow"), actor.run("d")
    called_back = asyncio.Event()
    done.add_done_callback(lambda _: called_back.set())
    await called_back.wait()
    assert (done.result().text, done.exception(), (await done).text) == ("d", None, "d")
    with pytest.raises(asyncio.InvalidStateError):
        slow.result()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(slow, 0.001)
    assert slow.cancelled()

    calls = [actor.run("slow"), actor.run("slow")]
    asyncio.create_task(calls[0]).cancel()
    (gathering := asyncio.gather(calls[1])).cancel()
    with pytest.raises(asyncio.CancelledError):
        await gathering
    await until(lambda: all(call.cancelled() for call in calls))


async def test_an_error_that_nobody_awaits_is_logged(start_toy, caplog):
    (await start_toy()).run()
    await until(lambda: "nobody awaited this error: actor.run" in caplog.text)


async def test_one_object_has_one_mailbox_and_goes_with_its_holders(node, start_toy):
    kept = []
    actor = await start_toy(parcel=lambda parcel: kept.append(parcel.counter))
    counter = Tally()
    await asyncio.gather(actor.parcel({"counter": counter}), actor.parcel({"counter": counter}))
    assert node.statistics()["actors"] == 1
    watched = weakref.ref(counter)
    del counter
    assert (await kept[1].add()).total == 1
    kept.clear()
    await until(lambda: watched() is None)


async def test_stopping_an_actor_ends_its_handlers_and_its_monitors(node):
    events = []

    async def run():
        events.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("ended")

    async with serving(actor := toy(run=run)) as (server, reference):
        ref = await node.connect(reference)
        ending, call = errand.monitor(ref), ref.run()
        await until(lambda: events)
        server.stop(actor)
        with pytest.raises(errand.Cancelled):
            await call
        assert (await ending).kind == "stopped" and events == ["started", "ended"]


async def test_references_are_checked(node, start_toy):
    actor = await start_toy(parcel=lambda: None)
    with pytest.raises(TypeError, match="parcel.counter: expected Counter, got a reference to Toy"):
        actor.parcel({"counter": actor})
    async with errand.Node() as other:
        other.listen("127.0.0.1:0")
        foreign = other.spawn(Tally())
        with pytest.raises(ValueError, match="belongs to another node"):
            actor.parcel({"counter": foreign})
        assert (await (await node.connect(errand.to_string(foreign), schema.Counter)).add()).total == 1


async def test_a_drain_lets_calls_finish_and_closing_does_not(node):
    started, finish = [], asyncio.Event()

    async def run():
        started.append(None)
        await finish.wait()
        return "finished"

    async with serving(toy(run=run)) as (server, reference):
        call = (await node.connect(reference)).run()
        await until(lambda: started)
        draining = server.drain()
        finish.set()
        assert (await call).text == "finished"
        await draining

    finish.clear()
    async with serving(toy(run=run)) as (server, reference):
        call = (await node.connect(reference, extras.Toy)).run()
        await until(lambda: len(started) == 2)
        server.close()
        with pytest.raises((errand.Disconnected, errand.Cancelled)):
            await call
    assert len(asyncio.all_tasks()) == 1


async def test_a_handler_that_closes_its_node_gives_no_empty_result(node):
    def run():
        server.close()
        return "closed"

    async with serving(toy(run=run)) as (server, reference):
        with pytest.raises(errand.Cancelled, match="the node is closed"):
            await (await node.connect(reference)).run()


async def test_the_nodes_log_goes_to_logging(start_toy, caplog):
    def run():
        raise errand.NotFound("no such thing")

    await (await start_toy(run=run)).run.one_way()
    await until(lambda: "no such thing" in caplog.text)
    assert [(record.name, record.levelno) for record in caplog.records] == [("errand", logging.WARNING)]


async def test_a_handler_that_runs_out_of_time_fails_with_that_reason(start_toy, caplog):
    actor = await start_toy(run=lambda: asyncio.Event().wait())
    # The caller has no deadline of its own once this has been delivered, so the reason can only be the actor's.
    await actor.run.one_way(_timeout=0.5)
    await until(lambda: caplog.records)
    assert "deadline" in caplog.text


async def test_calls_leave_nothing_behind(start_toy):
    async def run(number):
        if number % 3 == 1:
            await asyncio.sleep(0)
        if number % 3 == 2:
            raise errand.NotFound("no")
        return "text"

    async def many():
        await asyncio.gather(*(actor.run("name", number) for number in range(3000)), return_exceptions=True)
        await until(lambda: len(asyncio.all_tasks()) == 1)
        gc.collect()
        return sys.getallocatedblocks()

    actor = await start_toy(run=run)
    await many()
    before = await many()
    assert await many() - before < 500
