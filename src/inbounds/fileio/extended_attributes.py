"""Reads extended attributes, and carries the user's, such as tags, to an output. Only Linux has the calls."""

import contextlib
import os
from pathlib import Path

ACL = "system.posix_acl_access"
_USER = "user."


def read_attributes(file: Path | int) -> dict[str, bytes]:
    """Return a file's POSIX ACL and the user's attributes. For a file with none, this is one system call."""
    if not hasattr(os, "listxattr"):
        return {}
    try:
        names = os.listxattr(file)
    except OSError:  # The file system has no attributes, or the file has too many to list.
        names = [ACL]
    attributes = {}
    for name in names:
        if name == ACL or name.startswith(_USER):
            with contextlib.suppress(OSError):  # Only those who may read a file may read the user's.
                attributes[name] = os.getxattr(file, name)
    return attributes


def add_attributes(output: Path | int, wanted: dict[str, bytes], present: dict[str, bytes]) -> list[str]:
    """Give an output the user's attributes that it lacks, and return the names of those that still differ.

    None is replaced or removed, since it may have been set on the output on purpose.
    """
    present = dict(present)
    for name in wanted.keys() - present.keys() - {ACL}:
        with contextlib.suppress(OSError):  # The file system may have no attributes, or no room for them.
            os.setxattr(output, name, wanted[name])
            present[name] = wanted[name]
    return sorted({name for name, _ in wanted.items() ^ present.items()} - {ACL})
