"""The types that editors see have every public name, and the members that the front end implements."""

import ast
import contextlib
import runpy
from pathlib import Path

import numpy as np

import inbounds as ib
from inbounds import frontend
from inbounds.frontend import attributes
from inbounds.frontend.rules import RULES
from inbounds.language import interfaces
from inbounds.language.intrinsic import intrinsic


def nodes_of(path):
    return ast.walk(ast.parse(Path(path).read_text()))


def test_the_file_that_mypy_accepts_compiles():
    runpy.run_path(str(Path(__file__).with_name("typed_kernels.py")))["launch"]()


def test_a_checker_sees_every_public_name():
    """It does not see `__getattr__`, so a name that is loaded on first use must be imported for it too."""
    nodes = list(nodes_of(ib.__file__))
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    assert set(ib.__all__) - imported - assigned == set()


@intrinsic
def probe(**values):
    """Hands the test some values of the front end."""


@ib.kernel
def probing(piece, x):
    grid = ib.tiles(x, (4, 4))
    probe(View=x, Parameter=piece, TileGrid=grid, TileValue=grid[0, 0])


def test_the_types_have_the_members_that_the_front_end_has(monkeypatch):
    # A member's name is a string somewhere in the front end, or is taken from a function of NumPy's.
    sources = Path(frontend.__file__).parent.rglob("*.py")
    words = {node.value for path in sources for node in nodes_of(path) if isinstance(node, ast.Constant)}
    names = {word for word in (*words, *dir(np.ndarray)) if isinstance(word, str) and word[:1] != "_"}
    found = {}

    def try_every_name(cx, **values):
        for kind, value in values.items():
            for name in filter(str.isidentifier, names):
                with contextlib.suppress(ib.CompileError):
                    attributes.get(cx, value, name, kind)
                    found.setdefault(kind, set()).add(name)

    monkeypatch.setitem(RULES, probe, try_every_name)
    with ib.settings.override(cache=False):
        probing.tiled(32).explain(ib.partition(np.zeros((4, 4)), (4, 4)), np.zeros((4, 4)))
    assert len(found) == 4
    found["TileValue"].discard("sort")  # It only says to write `np.sort`.
    for kind, members in found.items():
        classes = [cls for cls in getattr(interfaces, kind).__mro__ if cls.__module__ == interfaces.__name__]
        declared = {name for cls in classes for name in (*vars(cls), *cls.__annotations__) if name[0] != "_"}
        assert members ^ declared == set(), f"bring `{kind}` of language/interfaces.py up to date"
