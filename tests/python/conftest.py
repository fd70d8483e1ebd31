import asyncio
import contextlib
import inspect

import pytest

import errand
from rig import PATIENCE, SERVERS, running, schema, serving, toy


@pytest.fixture(params=SERVERS)
def address(request):
    """Of a fresh server in each language."""
    with running(*SERVERS[request.param]) as (_, address):
        yield address


@pytest.fixture(scope="session")
def native_address():
    """Of a C++ server that tests share, so its counts mean nothing."""
    with running(*SERVERS["c++"]) as (_, address):
        yield address


@pytest.fixture
def native(native_address):
    with errand.connect(native_address + "/service", schema.Native) as ref:
        yield ref


@pytest.fixture
def node():
    """A node needs the test's loop, so the hook below supplies it."""


@pytest.fixture
def start_toy():
    """The hook below supplies this too: `await start_toy(run=handler)` gives a reference from `node`."""


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None

    async def main():
        escaped = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: escaped.append(context))
        async with asyncio.timeout(PATIENCE), contextlib.AsyncExitStack() as servers, errand.Node() as node:
            async def start_toy(**handlers):
                _, reference = await servers.enter_async_context(serving(toy(**handlers)))
                return await node.connect(reference)

            given = {**pyfuncitem.funcargs, "node": node, "start_toy": start_toy}
            await test(**{name: given[name] for name in inspect.signature(test).parameters})
        assert escaped == []

    asyncio.run(main())
    return True
