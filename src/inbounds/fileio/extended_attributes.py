"""Carries the user's extended attributes, such as tags, to an output. Only Linux lets Python read them."""

import contextlib
import os
from pathlib import Path


def copy_attributes(source: Path, output: Path) -> list[str]:
    """Give an output the attributes that it lacks, and return the names of those that still differ.

    None is replaced or removed, since it may have been set on the output on purpose.
    """
    wanted, present = _read_attributes(source), _read_attributes(output)
    for name in wanted.keys() - present.keys():
        with contextlib.suppress(OSError):  # The file system may have no attributes, or no room for them.
            os.setxattr(output, name, wanted[name])
            present[name] = wanted[name]
    return sorted({name for name, _ in wanted.items() ^ present.items()})


def _read_attributes(path: Path) -> dict[str, bytes]:
    if not hasattr(os, "listxattr"):
        return {}
    try:
        return {name: os.getxattr(path, name) for name in os.listxattr(path) if name.startswith("user.")}
    except OSError:  # The file system has no attributes.
        return {}
