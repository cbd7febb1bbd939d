"""Every example runs, and checks its own results. They share this process, to compile the decoder once."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import skip_without_extras

import inbounds as ib
from inbounds.runtime.compile import specialisation

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
# The only accesses that may keep a check in place: what they reach depends on the contents of memory.
LOADED_INDICES = {
    *("src[index[i]]", "self.data[byte]", "palette[depths[y, x], channel]"),
    *("nodes[stack[top]]", "stack[top + 1]", "triangles[face]"),
    *("key_pages[page, :used]", "table[sequence, start // slots]"),
    *("a[i, :]", "b[:, j]", "c[i, j]", "divmod(turn - first, columns)"),  # A list's shapes are in memory.
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs_on_the_best_device(path, capsys, monkeypatch):
    compiled = []
    monkeypatch.setattr(specialisation, "observers", [*specialisation.observers, compiled.append])
    skip_without_extras(path.read_text())
    monkeypatch.setattr("sys.argv", [str(path)])
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"), prepend=":")  # Some run the command.
    on_gpu = ib.cuda_available()
    if "import torch" in path.read_text():
        on_gpu &= pytest.importorskip("torch").cuda.is_available()
    runpy.run_path(str(path), run_name="__main__")
    assert f" on {'cuda' if on_gpu else 'cpu'}" in capsys.readouterr().out.splitlines()[-1]
    own = [code for code in compiled if code.analysed.function.python.__module__ == "__main__"]
    checks = [check for code in own for check in code.plan.report(code.variant.failed).checks]
    assert {check.text for check in checks if check.fate == "in place"} <= LOADED_INDICES


def test_paged_attention_is_pipelined_with_the_tiles_of_an_h100():
    launch = runpy.run_path(str(ROOT / "examples/paged_attention.py"))["paged_attention"].tiled(256)
    out, q = np.zeros((2, 2, 4, 256, 128), np.float16)
    caches, table = np.zeros((2, 5, 128, 256), np.float16), np.zeros((2, 3), np.int32)
    report = launch.explain(ib.partition(out, (128, 128)), q, *caches, table, np.int32([300, 300]), 128)
    messages = [remark.message for remark in report.remarks if "pipelined" in remark.message]
    assert messages and all(each.startswith("pipelined") and "not by" not in each for each in messages)


def test_the_docs_link_to_every_example():
    docs = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert EXAMPLES
    assert [path.name for path in EXAMPLES if f"(../examples/{path.name})" not in docs] == []
