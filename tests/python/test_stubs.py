"""The stubs that errand-stubs writes, as mypy reads them."""
import os
import re
import subprocess
import sys

from rig import HERE, PATIENCE

# Each line that ends in a comment is one that mypy must refuse, with that code.
PROGRAM = """
import errand
from blocking import service_capnp as blocking
from extras_capnp import Toy
from service_capnp import Counter, Everything, Point, Service, sample

class Tally(Counter.Actor):
    async def add(self, amount: int) -> int:
        return amount

async def main(node: errand.Node, toy: Toy) -> int:
    service = await node.connect("127.0.0.1:1/service", Service)
    reply = await service.mirror(value={"point": Point(x=1), "shelf": {"row": 1}, "from_": "a"}, _timeout=1)
    await service.poke(counter=service), await service.poke(Tally())
    await service.add.one_way(amount=2)
    data: bytes = await (await toy.get(size=1)).value.read()
    await service.miror()  # attr-defined
    await service.add(amount="1")  # arg-type
    await service.add(amont=1)  # call-arg
    await service.poke(counter=toy)  # arg-type
    Everything(colour="gren")  # arg-type
    reply.value.points[0].z  # attr-defined
    text: int = sample.texts[0]  # assignment
    return reply.value.size.width + len(data)

with errand.connect("127.0.0.1:1/service", blocking.Service) as ref:
    total: int = ref.add().total + len(ref.reverse(b"").data.read())
"""


def test_mypy_accepts_right_code_and_refuses_wrong_code(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=5 * PATIENCE)

    stubs = sys.executable, "-m", "errand.stubs"
    schemas = HERE / "service.capnp", HERE / "extras.capnp"
    assert run(*stubs, "-o", ".", *schemas).stderr == ""
    assert run(*stubs, "-o", "blocking", "--blocking", schemas[0]).stderr == ""
    loaded = run(sys.executable, "-c", "from blocking.service_capnp import *; print(Point(), sample.from_)")
    assert loaded.stdout == "Point(x=0, y=7) keyword\n"
    failed = run(*stubs, "missing.capnp")
    assert failed.returncode == 1 and "No such file" in failed.stderr

    # The stubs must be sound in themselves too.
    for stub in tmp_path.rglob("*.pyi"):
        stub.write_text(stub.read_text().replace("# mypy: ignore-errors", "# mypy: disable-error-code=override"))
    (tmp_path / "program.py").write_text(PROGRAM)
    checked = run("mypy", "--strict", f"--cache-dir={os.devnull}", "program.py")
    wanted = [(f"program.py:{number}", line.split("# ")[1]) for number, line in enumerate(PROGRAM.split("\n"), 1) if "# " in line]
    assert re.findall(r"^(\S+:\d+): error: .*\[(\S+)\]$", checked.stdout, re.M) == wanted, checked.stdout + checked.stderr
