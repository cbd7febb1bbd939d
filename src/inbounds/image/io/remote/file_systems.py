"""Files on fsspec's other file systems: object stores, archives, memory and the rest."""

import asyncio
import contextlib
import errno
import io
import re
import struct
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import fsspec
import numpy as np
from fsspec.asyn import AsyncFileSystem
from fsspec.utils import infer_compression

from inbounds.batching.lazy_import import load
from inbounds.image.io.files import FileChangedError, read_error
from inbounds.image.io.remote import retries
from inbounds.image.io.remote.event_loop import in_thread, network
from inbounds.image.io.remote.file import LocalCopy, RemoteFile
from inbounds.image.io.remote.retries import ReplyError, Throttle
from inbounds.image.io.source import ByteSource, SourceFile, open_source
from inbounds.image.io.urls import HTTP_PREFIXES, redact, split_url

T = TypeVar("T")

_ARCHIVES = "zip", "tar"
_SERVER = re.compile(r"[^:]*://[^/]*")
_TAGS = "generation", "etag", "crc", "blob_id", "sha"
_TIMES = "mtime", "lastmodified", "last_modified", "modificationtime", "modify", "updated", "created", "ino"
_COPY_BYTES = 1 << 22
_MAX_SKIPPED_BYTES = 1 << 22  # A range of a compressed member costs all that comes before it.
_ZIP_HEADER = struct.Struct("<26xHH")  # A member's local header, with the lengths of the two fields after it.
_LISTING_BYTES = 1 << 24  # A listing gets the time that so many bytes would.


class _FileSystem(NamedTuple):
    fs: Any
    path: str | None = None
    """The one path that a chain of file systems leads to, if it is such a chain."""
    archive: ByteSource | None = None


class FsspecFile(RemoteFile):
    """Reads show no version here, so the file's `info` is compared before and after them."""

    _reads = _checked_reads = 0
    _is_compressed = False
    _start = 0
    """For a member that a ZIP archive stores as it is, the offset of its bytes there."""

    async def open(self, head_bytes: int) -> None:
        info = await self._call(_fresh_info)
        if info["type"] != "file":
            raise read_error(errno.EISDIR if info["type"] == "directory" else errno.ESPIPE, self.name)
        self.version, size = _version_of(info), info.get("size")
        if size is None:
            self.head = await self._call(partial(_copy, None))
            self.size = len(self.head)
        else:
            self.size, self._is_compressed = size, bool(info.get("compress_type"))
            if (await self._file_system()).archive and _is_plain_member(info):
                self._start = await self._call(partial(_data_offset, info["header_offset"]), is_direct=True)
            head = await self._read(0, min(size, head_bytes)) if size else b""
            self.head = self.head or head
        # An object store gives one version in one reply, and any later read is checked.
        is_atomic = isinstance((await self._file_system()).fs, AsyncFileSystem)
        self._reads = int(not is_atomic)

    async def read_into(self, buffer: memoryview, offset: int) -> None:
        end = offset + len(buffer)
        if self._is_compressed and end > _MAX_SKIPPED_BYTES:
            async with Throttle.of(self, 1).slot():
                if len(self.head) < self.size:
                    self.head = await self._call(partial(_copy, self.size), self.size)
        buffer[:] = self.head[offset:end] if end <= len(self.head) else await self._read(offset, end)
        self._reads += 1

    async def _read(self, start: int, end: int) -> bytes:
        def read(system: _FileSystem, path: str) -> bytes:
            if system.archive and self._start:
                data = system.archive.read_ranges(np.array([self._start + start]), np.array([end - start]))[0]
            else:  # Asking for a byte more than a whole file shows whether it has grown.
                data = system.fs.cat_file(path, start=start, end=end + (end - start == self.size))
            if end - start < len(data) == self.size:  # The file system ignores ranges.
                self.head, data = bytes(data), data[start:end]
            if len(data) != end - start:
                self._compare(system, path)
                cause = f"The reply has {len(data):,} bytes instead of {end - start:,}"
                raise ReplyError(cause, is_transient=len(data) < end - start and not system.archive)
            return bytes(data)

        return await self._call(read, end - start, is_direct=bool(self._start))

    @property
    def is_checked(self) -> bool:
        return self._checked_reads == self._reads

    async def check_unchanged(self) -> None:
        if not self.is_checked:
            reads = self._reads
            await self._call(self._compare)
            self._checked_reads = max(self._checked_reads, reads)

    def _compare(self, system: _FileSystem, path: str) -> None:
        if _version_of(_fresh_info(system, path)) != self.version:
            raise FileChangedError(self.name)

    async def list_files(self, is_recursive: bool) -> list[str]:
        def find(system: _FileSystem, path: str) -> list[str]:
            system.fs.invalidate_cache(path)
            found = system.fs.find(path, maxdepth=None if is_recursive else 1)
            return [name.lstrip("/").removeprefix(path.lstrip("/")).lstrip("/") for name in found]

        names = [name for name in await self._call(find, _LISTING_BYTES) if "/." not in f"/{name}"]
        folder, rest = split_url(self.url)
        return [folder + "/" * (not folder.endswith("/")) + name + rest for name in sorted(names)]

    async def _call(
        self, function: Callable[[_FileSystem, str], T], size: int = 0, is_direct: bool = False
    ) -> T:
        """Call a function of the file system and the path, which moves about `size` bytes.

        `is_direct` says that it uses only the archive's source, which threads may share.
        """

        async def attempt() -> T:
            system = await self._file_system()
            path = system.path or system.fs._strip_protocol(self.url.partition("::")[0])
            # The others share a file position or a connection, so a call must end before the next starts.
            is_concurrent = is_direct or isinstance(system.fs, AsyncFileSystem)
            throttle = Throttle.of((id(system.fs), is_direct), retries.MAX_REQUESTS if is_concurrent else 1)
            async with throttle.slot():
                if is_concurrent:
                    return await asyncio.wait_for(
                        in_thread(function, system, path), retries.time_allowed(size)
                    )
                lock = network().locks.setdefault(system.fs, threading.Lock())
                return await in_thread(_call_locked, lock, function, system, path)

        return await self._retry(attempt)

    async def _file_system(self) -> _FileSystem:
        """Return the file system that the call's URLs with this server or archive share in this process."""
        first, _, rest = self.url.partition("::")
        scheme, known = first.partition(":")[0], self.url.storage.file_systems
        if scheme in _ARCHIVES and "!" in first and not (rest or self.url.storage.options):
            raise ReplyError(f"A member of an archive is written as {scheme}://MEMBER::ARCHIVE")
        if rest and scheme in _ARCHIVES:
            place, make = (scheme, rest), partial(_open_archive, scheme, rest)
        else:
            server = None if rest else _SERVER.match(first)
            place, make = ("", server[0] if server else str(self.url)), partial(_connect, str(self.url))

        def forget_failure(task: asyncio.Task[_FileSystem]) -> None:
            if task.cancelled() or task.exception():
                del known[key]

        if (key := (network(), *place)) not in known:  # The files that wait for it share its error too.
            known[key] = asyncio.create_task(in_thread(make, self.url.storage.options))
            known[key].add_done_callback(forget_failure)
        found: _FileSystem = await asyncio.shield(known[key])
        return found


def _call_locked(lock: threading.Lock, function: Callable[..., T], *arguments: Any) -> T:
    """A call goes on after its caller was interrupted, so only a lock keeps the next one out."""
    with lock:
        return function(*arguments)


def _connect(url: str, options: dict[str, Any]) -> _FileSystem:
    # fsspec updates the dicts among the options.
    own = {name: dict(value) if isinstance(value, dict) else value for name, value in options.items()}
    if (last := url.rpartition("::")[2]).lower().startswith(HTTP_PREFIXES):
        scheme = last.partition(":")[0]
        own[scheme] = load(".io.remote.http:chained_options")(last, own.get(scheme, {}))
    fs, path = fsspec.core.url_to_fs(url, **own)
    if isinstance(fs, AsyncFileSystem):
        network().file_systems.add(fs)
    return _FileSystem(fs, path if "::" in url else None)


def _open_archive(scheme: str, location: str, options: dict[str, Any]) -> _FileSystem:
    """Open an archive through a source of ours, so that its reads are retried and checked like any others."""
    others = dict(options)
    own = {"compression": infer_compression(redact(location))} if scheme == "tar" else {}
    own |= others.pop(scheme, {})
    source = open_source(location, storage_options=others)
    weakref.finalize(file := SourceFile(source), source.close)
    return _FileSystem(fsspec.filesystem(scheme, fo=io.BufferedReader(file), **own), None, source)


def _is_plain_member(info: dict[str, Any]) -> bool:
    """Return whether this is a member of a ZIP archive that is neither compressed nor encrypted."""
    return info.get("compress_type") == 0 and not info["flag_bits"] & 1


def _data_offset(header_offset: int, system: _FileSystem, path: str) -> int:
    assert system.archive
    system.archive.read_into(memoryview(header := bytearray(_ZIP_HEADER.size)), header_offset)
    return header_offset + _ZIP_HEADER.size + int(sum(_ZIP_HEADER.unpack(header)))


def _fresh_info(system: _FileSystem, path: str) -> dict[str, Any]:
    if system.archive:
        system.archive.check_unchanged()
    system.fs.invalidate_cache(path)
    return dict(system.fs.info(path))


def _version_of(info: dict[str, Any]) -> tuple[Any, ...]:
    """Return the size, with the tags of the contents or else the times. Each file system has its own keys."""
    values = {key.lower(): value for key, value in info.items()}
    tags = [values.get(key) for key in _TAGS]
    return values.get("size"), *(tags if any(tags) else map(values.get, _TIMES))


def _copy(size: int | None, system: _FileSystem, path: str) -> Any:
    reason = "A compressed member, or a file of unknown size, cannot be read in ranges"
    with contextlib.closing(LocalCopy(reason, size)) as copy, system.fs.open(path, "rb") as file:
        while chunk := file.read(_COPY_BYTES):
            copy.add(chunk)
        return copy.contents()
