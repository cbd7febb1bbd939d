"""The cache's folder, with one checksummed file an entry. Any trouble is a miss, never an error.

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
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numpy as np

from inbounds.support.errors import Error
from inbounds.support.settings import settings

_MAGIC = b"inbounds cache 1\n"
_ENTRY = re.compile(r"[0-9a-f]{64}\.[a-z]+(\.[0-9a-f]{16}\.tmp)?")
_ABANDONED_AFTER = 3600  # seconds, for the temporary file of a writer that died
_COMPILER = ("checks", "codegen", "frontend", "ir", "language", "runtime", "support")
_OPEN_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def digest(*parts: str | bytes) -> str:
    """Each part is preceded by its length, so that no two lists give the same bytes."""
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(len(data).to_bytes(8, "little"))
        hashed.update(data)
    return hashed.hexdigest()


def source_digest(package: Path) -> str:
    files = sorted(path for part in _COMPILER for path in (package / part).rglob("*.py"))
    parts: list[str | bytes] = [sys.version, llvmlite.__version__, np.__version__]
    for path in files:
        parts += (path.relative_to(package).as_posix(), path.read_bytes())
    # Without its source, one compiler cannot be told from another.
    return digest(*parts) if files else os.urandom(32).hex()


_PACKAGE = Path(__file__).parents[2]
# Taken at import: the files may have changed by the first compile, while the code that runs has not.
COMPILER = source_digest(_PACKAGE)
_is_mixed = False


def confirm_source() -> None:
    """For the part of the compiler that loads late: what a mixture of two versions makes must not be kept."""
    global _is_mixed
    _is_mixed = source_digest(_PACKAGE) != COMPILER


def key(kind: str, *parts: str | bytes) -> str:
    """The name of an entry."""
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
    """Why nothing is read or written, if so. A folder that does not exist yet is fine."""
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


class Entry(NamedTuple):
    facts: Any  # what JSON can hold
    code: bytes = b""


def load(name: str) -> Entry | None:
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
        os.utime(path)  # the time of the last use decides what is dropped first
    facts, _, code = body.partition(b"\n")
    return Entry(json.loads(facts), code)


# For each folder, about how many bytes this process may write before it looks at the total again.
_room: dict[str, int] = {}


def save(name: str, entry: Entry) -> None:
    if why_unused():
        return
    body = json.dumps(entry.facts, separators=(",", ":")).encode() + b"\n" + entry.code
    data, place = _MAGIC + digest(name, body).encode() + b"\n" + body, folder()
    temporary = os.path.join(place, f"{name}.{os.urandom(8).hex()}.tmp")
    try:
        os.makedirs(place, 0o700, exist_ok=True)
        with open(
            os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _OPEN_FLAGS, 0o644), "wb"
        ) as file:
            file.write(data)
        os.replace(temporary, os.path.join(place, name))
    except OSError:
        _remove(temporary)
        return
    _room[place] = min(_room.get(place, 0), settings.cache_max_bytes // 8) - len(data)
    if _room[place] < 0:
        _room[place] = _trim()


def fetch(name: str, make: Callable[[], Entry]) -> Entry:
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
    """The entries, least recently used first. Other files in the folder are never touched."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for item in listing:
            with contextlib.suppress(OSError):
                if _ENTRY.fullmatch(item.name):
                    found.append((item.path, item.stat(follow_symlinks=False)))
    return sorted(found, key=lambda pair: pair[1].st_mtime_ns)


def _trim() -> int:
    """Brings the folder under its limit, with some room to spare, and says how much."""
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
    """Describe the cache of compiled kernels."""
    existing = os.path.abspath(folder())
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    problem = why_unused() or (None if os.access(existing, os.W_OK) else "the folder is read-only")
    sizes = [status.st_size for _, status in files()]
    return CacheInfo(folder(), len(sizes), sum(sizes), problem)


def clear_cache() -> int:
    """Remove every entry of the cache of compiled kernels, and return how many there were.

    Other files in its folder stay. If some entries cannot be removed, the rest are, and it raises `ib.Error`.
    """
    removed = [_remove(path) or not os.path.lexists(path) for path, _ in files()]
    if not all(removed):
        raise Error(
            f"{removed.count(False):,} of {len(removed):,} entries could not be removed from {folder()}; "
            "check the folder's permissions"
        )
    return len(removed)
