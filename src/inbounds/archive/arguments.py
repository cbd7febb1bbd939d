"""Checks the arguments of `transcode`, before anything is written. A bad one raises UsageError."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import inbounds as ib
from inbounds.fileio.errors import UsageError, describe_error
from inbounds.fileio.inputs import refuse_urls


def check_options(step: float | None, scheduler: object, progress: object, **flags: object) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):  # A string such as "no" would count as true.
            raise UsageError(f"{name} must be True or False, not {value!r}")
    if flags["decompress"] and step is not None:
        raise UsageError("a step makes HTJ2K lossy, so it cannot be given with decompress=True")
    if not isinstance(scheduler, str | None):
        raise UsageError(f"scheduler must be an address such as 'tcp://head:8786', not {scheduler!r}")
    if progress is not None and not callable(progress):
        raise UsageError(f"progress must be a function, not {progress!r}")
    try:
        ib.image.transcode_batch([], "htj2k", step=step)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None


def as_path_name(argument: str, value: object) -> str:
    """Return a path as a string. A `Path` would drop the trailing slash that asks for a folder."""
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(name, str):
        raise UsageError(f"the {argument} must be a str or a Path, not {type(name).__name__}")
    if not name:
        raise UsageError(f"the {argument}'s name is empty")
    if "\0" in name:
        raise UsageError(f"the {argument}'s name has a null character")
    return name


def as_sources(source: object) -> list[Path]:
    items = source if isinstance(source, Iterable) and not isinstance(source, str | bytes) else [source]
    return [Path(as_path_name("source", each)) for each in items]


def check_paths(sources: list[Path], destination: str, is_tree: bool) -> None:
    """Refuse a run that can convert nothing. A bad source among good ones only gets a failed result."""
    if not sources:
        raise UsageError("no source was given")
    refuse_urls([*sources, destination])
    if is_tree:
        if os.path.exists(destination) and sources[0].samefile(destination):
            raise UsageError(
                f"{Path(destination)} is the source, which is never changed; choose another folder"
            )
    elif all(map(_why_not_a_file, sources)):
        raise UsageError(f"{sources[0]}: {_why_not_a_file(sources[0])}")


def _why_not_a_file(source: Path) -> str | None:
    try:
        is_folder = stat.S_ISDIR(source.stat().st_mode)
    except OSError as error:
        return describe_error(error)
    return "a folder must be the only source" if is_folder else None


def choose_device(name: str, scheduler: str | None) -> str:
    """Return the device's full name. A cluster's workers choose their own GPUs, and this host needs none."""
    if scheduler is not None and name == "auto":
        return "cuda" if ib.settings.require_cuda else name
    try:
        device = ib.device(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    except ib.DeviceUnavailableError:
        if scheduler is None:
            raise
    return device if scheduler is None else str(name)
