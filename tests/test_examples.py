"""Every example runs, and checks its own results. They share this process, to compile the decoder once."""

import runpy
from pathlib import Path

import pytest

import inbounds as ib

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs_on_the_best_device(path, capsys):
    on_gpu = ib.cuda_available()
    if "import torch" in path.read_text():
        on_gpu &= pytest.importorskip("torch").cuda.is_available()
    runpy.run_path(str(path), run_name="__main__")
    assert f" on {'cuda' if on_gpu else 'cpu'}" in capsys.readouterr().out.splitlines()[-1]


def test_the_tutorial_lists_every_example():
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    assert EXAMPLES
    assert [path.name for path in EXAMPLES if f"(../examples/{path.name})" not in tutorial] == []
