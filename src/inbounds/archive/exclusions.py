"""Matches files and folders against the patterns of `exclude`, which are written as in a .gitignore file."""

import fnmatch
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from inbounds.fileio.errors import UsageError

_ANY_FOLDERS = "**"


class _Pattern(NamedTuple):
    parts: tuple[re.Pattern[str] | None, ...]
    """A pattern for each component of a path. None stands for any number of folders."""
    is_for_folders: bool

    def matches(self, names: tuple[str, ...]) -> bool:
        ends = {0}  # The numbers of names that the parts so far can match.
        for part in self.parts:
            if part is None:
                ends = set(range(min(ends), len(names) + 1))
            elif not (ends := {end + 1 for end in ends if end < len(names) and part.match(names[end])}):
                return False
        return len(names) in ends


class Exclusions:
    """A pattern without a slash matches a name at any depth, and any other a path from the top of the tree.

    A slash at the end restricts a pattern to folders, and does not count as one.
    """

    def __init__(self, patterns: str | Iterable[str]) -> None:
        is_one = isinstance(patterns, str | bytes) or not isinstance(patterns, Iterable)
        self._patterns = list(map(_parse, [patterns] if is_one else patterns))

    def matches(self, folders: tuple[str, ...], entry: os.DirEntry[str] | Path) -> bool:
        """Return whether an entry is excluded. `folders` are the names that lead to it."""
        return any(
            pattern.matches((*folders, entry.name)) and (not pattern.is_for_folders or os.path.isdir(entry))
            for pattern in self._patterns
        )


def _parse(text: object) -> _Pattern:
    if not isinstance(text, str):
        raise UsageError(f"a pattern to exclude must be a str, not {type(text).__name__}")
    names = [name for name in text.split("/") if name not in ("", os.curdir)]
    if not names or os.pardir in names:
        raise UsageError(f"the pattern {text!r} can match nothing inside the source")
    if "/" not in text.rstrip("/"):
        names.insert(0, _ANY_FOLDERS)
    parts = (None if name == _ANY_FOLDERS else re.compile(fnmatch.translate(name)) for name in names)
    return _Pattern(tuple(parts), text.endswith("/"))
