"""Every dependency has a lower bound, and an optional library that is older is refused by name."""

import importlib
import sys
import tomllib
import types
from pathlib import Path

import pytest

from inbounds.image.core import extras

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def test_all_that_users_install_has_a_lower_bound():
    for_users = [each for name in EXTRAS.keys() - {"dev", "docs", "test"} for each in EXTRAS[name]]
    assert [each for each in PROJECT["dependencies"] + for_users if ">=" not in each] == []
    for extra, (_, package, oldest) in extras.LIBRARIES.items():
        assert EXTRAS[extra][0] == f"{package}>={oldest}"


@pytest.mark.parametrize(
    ("module", "library", "version", "needed"),
    [
        ("plugins.loader", "torch", "2.3.1+cu121", "torch 2.4"),
        ("plugins.pillow", "PIL", "9.5.0", "pillow 11"),
        ("plugins.zarr", "zarr", "3.1.5", "zarr 3.1.6"),
        ("plugins.dask", "distributed", "2023.12.1", "distributed 2024.7"),
        ("image.containers.dicom", "pydicom", "2.4.4", "pydicom 3.0.1"),
    ],
)
def test_an_old_library_is_refused(module, library, version, needed, monkeypatch):
    old = types.SimpleNamespace(__version__=version, Image=None, ImageFile=None, Jpeg2KImagePlugin=None)
    monkeypatch.setitem(sys.modules, library, old)
    monkeypatch.delitem(sys.modules, f"inbounds.{module}", raising=False)
    with pytest.raises(ImportError, match=f"needs {needed} or later, not {version[:5]}"):
        importlib.import_module(f"inbounds.{module}")


@pytest.mark.parametrize("version", ["2.4.0", "2.4.0a0+git1234", "2.13.0+cpu", "10.0"])
def test_versions_are_compared_as_numbers(version, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", torch := types.SimpleNamespace(__version__=version))
    extras.require("torch", "a test")
    torch.__version__ = "1.13.1"
    with pytest.raises(ImportError):
        extras.require("torch", "a test")
