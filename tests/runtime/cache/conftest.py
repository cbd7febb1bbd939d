"""A cache of the test's own, and programs that are loaded afresh, as a new process would load them."""

import importlib.util
import itertools
import textwrap

import pytest

import inbounds as ib


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("INBOUNDS_CACHE_DIR", str(tmp_path / "cache"))
    with ib.settings.override(cache_dir=tmp_path / "cache", cache=True):
        yield tmp_path / "cache"


@pytest.fixture(autouse=True)
def cpu_kernels_assemble(assembler):
    """These kernels are not about code generation."""
    yield
    assembler.pending.clear()


@pytest.fixture
def load(tmp_path):
    numbers = itertools.count()

    def load(source):
        path = tmp_path / f"program_{next(numbers)}.py"
        imports = "import dataclasses, enum, types, typing, numpy as np, inbounds as ib\n"
        path.write_text(imports + textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location("program", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def phases():
    """Runs some work, and gives the compiler's passes that it ran."""

    def phases(work, *args):
        with ib.profile() as profile:
            work(*args)
        return {row.name for row in profile.rows} & {"front end", "prover", "LLVM", "assemble"}

    return phases
