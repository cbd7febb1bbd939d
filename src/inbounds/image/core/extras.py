"""Checks for the optional libraries. Users may have installed them separately, and so in any version."""

import importlib
import re

import inbounds as ib

LIBRARIES = {
    "dask": ("distributed", "distributed", "2024.7"),
    "dicom": ("pydicom", "pydicom", "3.0.1"),
    "pillow": ("PIL", "pillow", "11"),
    "remote": ("fsspec", "fsspec", "2025.3"),
    "torch": ("torch", "torch", "2.4"),
    "zarr": ("zarr", "zarr", "3.1.6"),
}
"""For each extra, the module, the package and the oldest version that `pyproject.toml` admits."""


class MissingExtraError(ib.Error, ImportError):
    """An optional library is not installed, or is too old."""


def require(extra: str, purpose: str) -> None:
    """Import an extra's library, or raise an error that says what `purpose` needs and how to get it."""
    module, package, oldest = LIBRARIES[extra]
    try:
        version = str(importlib.import_module(module).__version__)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs the extra inbounds[{extra}]: {error}") from None
    if [] < _numbers(version) < _numbers(oldest):  # A version with no number in it is not known to be old.
        fix = f'run `pip install "{package}>={oldest}"`'
        raise MissingExtraError(f"{purpose} needs {package} {oldest} or later, not {version}; {fix}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
