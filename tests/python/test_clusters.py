"""Options, TLS, balancing and etcd, and the client of the block_cache example."""
import asyncio
import contextlib
import datetime
import pathlib
import secrets
import socket
import subprocess
import sys

import pytest

import errand
from rig import BUILD, PATIENCE, ROOT, extras, running, serving, toy, until


async def test_options():
    async with errand.Node(call_timeout=0.25, peer_timeout=float("inf"), max_message_bytes="1m", window_calls=8,
                           reflection=False, waiting="sleep") as node:
        options = node.options()
    assert [options[name] for name in ("call_timeout", "peer_timeout", "window_calls", "reflection")] == [
        "250ms", "forever", "8", "off"]
    with pytest.raises(errand.InvalidArgument, match="windowCalls"):
        errand.Node(window_calls=-1)
    with pytest.raises(TypeError, match="call_timeout"):
        errand.Node(call_timeout=datetime.date.today())
    async with errand.Node() as node:
        with pytest.raises(errand.Error, match="allowPlaintext"):
            node.listen("*:0")


async def test_tls_and_authorization(tmp_path: pathlib.Path):
    (key := tmp_path / "key").write_text(secrets.token_hex(32))
    key.chmod(0o600)
    verdicts = [True]
    actor = toy(run=lambda: errand.current_call().identity.proof)

    def authorize(peer):
        assert peer.identity.proof == "cluster_key" and not peer.dialled
        return verdicts[-1]

    async with serving(actor, tls_cluster_key_file=key, authorize=authorize) as (server, reference):
        async def call(**options):
            async with errand.Node(**options) as client:
                return (await (await client.connect(reference, extras.Toy)).run()).text

        assert await call(tls_cluster_key_file=key) == "cluster_key"
        other = secrets.token_hex(32)
        for options in ({}, {"tls_cluster_key": other}):
            with pytest.raises(errand.Error) as caught:
                await call(**options)
            assert caught.value.delivery == errand.Delivery.NOT_DELIVERED
        server.set_credentials(tls_cluster_key=other)
        assert await call(tls_cluster_key=other) == "cluster_key"
        verdicts.append(None)
        with pytest.raises(errand.Error, match="not authorized"):
            await call(tls_cluster_key=other)


@contextlib.asynccontextmanager
async def members(count):
    """Gives nodes by their addresses. Each answers with its own."""
    async with contextlib.AsyncExitStack() as stack:
        nodes = {}
        for _ in range(count):
            node = await stack.enter_async_context(errand.Node())
            address = node.listen("127.0.0.1:0")
            node.publish("toy", toy(run=lambda address=address: address))
            nodes[address] = node
        yield nodes


async def answerers(ref, **options):
    return {(await ref.run(**options)).text for _ in range(12)}


async def test_balancing(node):
    async with members(3) as nodes:
        ref = await node.balance("toy", nodes.keys())

        async def reaches(wanted):
            return await answerers(ref) == set(wanted)

        await until(lambda: reaches(nodes))
        cluster = await node.cluster("toy", ",".join(nodes), extras.Toy, strategy="consistent_hash")
        [owner] = cluster.owners("key")
        assert await answerers(cluster.ref, _key="key") == await answerers(cluster.member(owner)) == {owner}

        def blocking():
            with errand.balance("toy", list(nodes), strategy="consistent_hash", call_timeout=PATIENCE) as balanced:
                return balanced.run(_key="key").text

        assert await asyncio.to_thread(blocking) == owner
        await nodes.pop(owner).drain()
        await until(lambda: reaches(nodes))
        cluster.set_members(dict.fromkeys(nodes, 2))
        assert cluster.members() == dict.fromkeys(nodes, 2)
        with pytest.raises(ValueError, match='did you mean "round_robin"'):
            await node.balance("toy", list(nodes), strategy="roundrobin")


@pytest.fixture
def etcd(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        client, peer = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
    command = ["etcd", f"--data-dir={tmp_path}/etcd", f"--listen-client-urls={client}", f"--listen-peer-urls={peer}",
               f"--advertise-client-urls={client}", f"--initial-advertise-peer-urls={peer}",
               f"--initial-cluster=default={peer}", "--heartbeat-interval=20", "--election-timeout=100"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        yield client.replace("http", "etcd") + "/test"
        process.kill()


async def test_etcd(node, etcd):
    async with members(2) as nodes:
        for each in nodes.values():
            # It goes on trying while etcd starts.
            with contextlib.suppress(errand.Error):
                await each.announce(etcd)
        cluster = await node.cluster("toy", etcd, extras.Toy)
        await until(lambda: cluster.members().keys() == nodes.keys())
        assert (await (await node.connect(etcd + "/toy")).run()).text in nodes
        version = cluster.version()
        await nodes.popitem()[1].drain()
        await cluster.changed_since(version)
        assert cluster.members().keys() == nodes.keys()


def test_the_block_cache_client():
    client = ROOT / "services" / "examples" / "block_cache" / "client.py"
    with contextlib.ExitStack() as stack:
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
        servers = []
        for each, address in zip(sockets, addresses):
            each.close()
            command = BUILD / "bin" / "block_cache", "serve", address, ",".join(addresses), "16MiB"
            servers.append(stack.enter_context(running(*command))[0])

        def run(action):
            command = sys.executable, client, action, ",".join(addresses), "48"
            return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=True).stdout

        assert run("get") == "0 of 48 pages found\n"
        assert run("put") == "48 pages put\n"
        servers[0].kill()
        assert run("get") == "48 of 48 pages found\n"
