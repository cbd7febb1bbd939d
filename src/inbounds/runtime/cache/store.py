"""The cache's folder, which has one checksummed file for each entry. Any failure is a miss, never an error.

An entry may be native code, so only a folder and files that nobody else can write are trusted.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numpy as np

from inbounds.support.errors import Error
from inbounds.support.settings import settings

_MAGIC = b"inbounds cache 1\n"
_ENTRY = re.compile(r"[0-9a-f]{64}\.[a-z]+(\.[0-9a-f]{16}\.tmp)?")
_ABANDONED_AFTER = 3600  # After this many seconds, a temporary file's writer is taken to have died.
_COMPILER = ("checks", "codegen", "frontend", "ir", "language", "runtime", "support")
_OPEN_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def digest(*parts: str | bytes) -> str:
    """Hashes the parts. Each is preceded by its length, so that no two lists give the same bytes."""
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(len(data).to_bytes(8, "little"))
        hashed.update(data)
    return hashed.hexdigest()


def _source_files(folder: str) -> Iterator[str]:
    """Yields the Python files under a folder. Every import does this, and `pathlib` takes twice as long."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
        for item in listing:
            if item.name.endswith(".py"):
                yield item.path
            elif item.name != "__pycache__" and item.is_dir():
                yield from _source_files(item.path)


def source_digest(package: Path) -> str:
    """Hashes the compiler's source files, and the versions of Python, llvmlite and NumPy."""
    root = os.path.join(package, "")
    files = sorted(path for part in _COMPILER for path in _source_files(root + part))
    parts: list[str | bytes] = [sys.version, llvmlite.__version__, np.__version__]
    for path in files:
        with open(path, "rb", buffering=0) as file:
            parts += (path[len(root) :], file.read())
    # Without its source, one compiler cannot be told from another.
    return digest(*parts) if files else os.urandom(32).hex()


_PACKAGE = Path(__file__).parents[2]
# The digest is taken at import, because the files may change before the first compile while this code runs.
COMPILER = source_digest(_PACKAGE)
_is_mixed = False


def confirm_source() -> None:
    """Turns the cache off if the source has changed since import.

    The part of the compiler that loads late calls this, because the output of two mixed versions must not be
    kept.
    """
    global _is_mixed
    _is_mixed = source_digest(_PACKAGE) != COMPILER


def key(kind: str, *parts: str | bytes) -> str:
    """Returns the file name of an entry."""
    return f"{digest(COMPILER, kind, *parts)}.{kind}"


@functools.cache
def _default_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("inbounds")


def folder() -> str:
    return os.path.expanduser(settings.cache_dir) if settings.cache_dir else _default_folder()


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def why_unused() -> str | None:
    """Returns why the cache is neither read nor written, or None. The folder need not exist yet."""
    if not settings.cache:
        return "INBOUNDS_CACHE is off"
    if _is_mixed:
        return "inbounds was changed while this process ran"
    try:
        status = os.stat(folder())
    except FileNotFoundError:
        return None
    except OSError as error:
        return f"the folder cannot be used: {error.strerror}"
    if not stat.S_ISDIR(status.st_mode):
        return "that is not a folder"
    if not _is_private(status):
        return "another user could write to the folder; make it yours, and run `chmod go-w` on it"
    return None


class CacheEntry(NamedTuple):
    metadata: Any  # Anything that JSON can hold.
    code: bytes = b""


def load(name: str) -> CacheEntry | None:
    if why_unused():
        return None
    path = os.path.join(folder(), name)
    try:
        with open(os.open(path, os.O_RDONLY | _OPEN_FLAGS), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or not _is_private(status):
                return None
            data = file.read()
    except OSError:
        return None
    checksum, _, body = data[len(_MAGIC) :].partition(b"\n")
    if not data.startswith(_MAGIC) or checksum != digest(name, body).encode():
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The time of the last use decides what is dropped first.
    metadata, _, code = body.partition(b"\n")
    return CacheEntry(json.loads(metadata), code)


# For each folder, about how many bytes this process may write before it looks at the total again.
_write_budget: dict[str, int] = {}


def save(name: str, entry: CacheEntry) -> None:
    if why_unused():
        return
    body = json.dumps(entry.metadata, separators=(",", ":")).encode() + b"\n" + entry.code
    data, directory = _MAGIC + digest(name, body).encode() + b"\n" + body, folder()
    temporary = os.path.join(directory, f"{name}.{os.urandom(8).hex()}.tmp")
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        with open(
            os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _OPEN_FLAGS, 0o644), "wb"
        ) as file:
            file.write(data)
        os.replace(temporary, os.path.join(directory, name))
    except OSError:
        _remove(temporary)
        return
    _write_budget[directory] = min(_write_budget.get(directory, 0), settings.cache_max_bytes // 8) - len(data)
    if _write_budget[directory] < 0:
        _write_budget[directory] = _trim()


def fetch(name: str, make: Callable[[], CacheEntry]) -> CacheEntry:
    """Returns an entry, which is made and saved if it is missing."""
    if (entry := load(name)) is None:
        save(name, entry := make())
    return entry


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


def files() -> list[tuple[str, os.stat_result]]:
    """Lists the entries' files, least recently used first. Other files in the folder are never touched."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for item in listing:
            with contextlib.suppress(OSError):
                if _ENTRY.fullmatch(item.name):
                    found.append((item.path, item.stat(follow_symlinks=False)))
    return sorted(found, key=lambda pair: pair[1].st_mtime_ns)


def _trim() -> int:
    """Brings the folder under its limit, with some room to spare, and returns that room in bytes."""
    found, limit = files(), settings.cache_max_bytes
    total = sum(status.st_size for _, status in found)
    goal = limit if total <= limit else limit - limit // 8
    for path, status in found:
        is_temporary = path.endswith(".tmp")
        if (time.time() - status.st_mtime > _ABANDONED_AFTER if is_temporary else total > goal) and _remove(
            path
        ):
            total -= status.st_size
    return limit - total


class CacheInfo(NamedTuple):
    """The state of the cache of compiled kernels."""

    folder: str
    entries: int
    nbytes: int
    """The size of all the entries. `ib.settings.cache_max_bytes` limits it."""
    problem: str | None
    """Why a newly compiled kernel would not be kept, or None if it would."""


def cache_info() -> CacheInfo:
    """Describes the cache of compiled kernels."""
    existing = os.path.abspath(folder())
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    problem = why_unused() or (None if os.access(existing, os.W_OK) else "the folder is read-only")
    sizes = [status.st_size for _, status in files()]
    return CacheInfo(folder(), len(sizes), sum(sizes), problem)


def clear_cache() -> int:
    """Removes every entry of the cache of compiled kernels, and returns how many there were.

    Other files in its folder stay. If some entries cannot be removed, the rest are, and it raises `ib.Error`.
    """
    removed = [_remove(path) or not os.path.lexists(path) for path, _ in files()]
    if not all(removed):
        raise Error(
            f"{removed.count(False):,} of {len(removed):,} entries could not be removed from {folder()}; "
            "check the folder's permissions"
        )
    return len(removed)
