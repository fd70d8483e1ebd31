"""What the tests share. CTest says where the C++ programs are, and may force a transport."""
import asyncio
import contextlib
import inspect
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import errand
from server import HERE, schema

ROOT = HERE.parent.parent
BUILD = Path(os.environ.get("ERRAND_BUILD_DIR", ROOT / "build" / "release"))
TRANSPORT = os.environ.get("ERRAND_TRANSPORTS", "shm")
#: In seconds. Only a test that fails waits for this long.
PATIENCE = 60
SERVERS = {"c++": [BUILD / "bin" / "errand_python_peer"], "python": [sys.executable, HERE / "server.py"]}

extras = errand.load(HERE / "extras.capnp")

__all__ = ["HERE", "schema"]


@contextlib.contextmanager
def running(*command, **options):
    """Gives the process, and the last word of the first line that it prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


async def until(condition):
    while not (await outcome if inspect.isawaitable(outcome := condition()) else outcome):
        await asyncio.sleep(0.002)


def until_blocking(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)


def toy(*, reentrant=False, **handlers):
    """An actor of extras.Toy, whose handlers are these functions."""
    members = {name: staticmethod(handler) for name, handler in handlers.items()}
    return type("Toy", (extras.Toy.Actor,), members, reentrant=reentrant)()


@contextlib.asynccontextmanager
async def serving(actor, **options):
    """Gives another node, which publishes the actor, and the text of a reference to that."""
    async with errand.Node(**options) as server:
        server.publish("actor", actor)
        yield server, server.listen("127.0.0.1:0") + "/actor"


def run_python(code, *arguments, status=0, **environment):
    """Runs a program in an interpreter of its own, which must exit with this status."""
    path = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, "PYTHONMALLOC": "debug", "MALLOC_PERTURB_": "165", **environment},
        capture_output=True, text=True, timeout=PATIENCE,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
