"""Runs the code of docs/python.md, as one program in the order of the page."""
import re

from rig import BUILD, ROOT, run_python, running

PAGE = (ROOT / "docs" / "python.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.M | re.S)


def test_the_examples(tmp_path):
    header = '@0xe1b6f04c9a3d7258;\nusing Errand = import "/errand/errand.capnp";\n'
    (tmp_path / "store.capnp").write_text(header + "".join(blocks("capnp")))
    assert len(blocks("python")) > 5
    with running(BUILD / "bin" / "errand", "serve", "--listen", "127.0.0.1:0") as (_, address):
        program = "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *blocks("python")])
        assert run_python(program.replace("127.0.0.1:7000", address)).stderr == ""
