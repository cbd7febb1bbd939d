"""Objects that are fetched concurrently by coroutines, and those of any of zarr's stores."""

import asyncio
import contextlib
import functools
import itertools
from abc import abstractmethod
from collections.abc import Coroutine, Iterable
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer.cpu import buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, WrapperStore

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.urls import redact
from inbounds.plugins.zarr.objects import MISSING, UNKNOWN, Fetched, Objects, Store, joined

_MAX_REQUESTS, _MAX_GAP, _REQUEST_BYTES = 64, 1024, 8 << 20


class Reply(NamedTuple):
    """Ranges of one object, which lie in a buffer."""

    data: Any
    starts: ib.Array
    lengths: ib.Array


class AsyncStore(Store):
    group_bytes, group_chunks = 60 << 20, 2048
    cpu_rounds = 64  # A larger group has more requests in flight.


class AsyncObjects(Objects):
    def __init__(self, names: list[str]) -> None:
        self.names, self.sizes = names, np.full(len(names), UNKNOWN)

    @abstractmethod
    def run_all(self, requests: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
        """Wait for some coroutines, which run side by side on the event loop that their store needs."""

    @abstractmethod
    async def get_whole(self, index: int, most: int) -> Any:
        """Return the bytes of an object, or None if it is missing."""

    @abstractmethod
    async def get_ranges(self, index: int, offsets: ib.Array, lengths: ib.Array) -> Reply | None:
        """Return ranges of an object, or None if it is missing."""

    def read_whole(self, indices: ib.Array, most: int, device: str) -> Fetched:
        replies = self.run_all(self.get_whole(index, most) for index in indices.tolist())
        found = [reply for reply in replies if reply is not None]
        buffer, starts = joined(found, device)
        is_found = np.array([reply is not None for reply in replies], bool)
        self.sizes[indices[~is_found]] = MISSING
        return Fetched(is_found, ib.Slices(buffer, starts, list(map(len, found))))

    def read_ranges(self, indices: ib.Array, offsets: ib.Array, lengths: ib.Array, device: str) -> Fetched:
        bounds = _bounds(np.diff(indices) != 0)
        runs = itertools.starmap(slice, itertools.pairwise(bounds))
        replies = self.run_all(
            self.get_ranges(int(indices[run.start]), offsets[run], lengths[run]) for run in runs
        )
        found = [reply for reply in replies if reply]
        buffer, places = joined([reply.data for reply in found], device)
        starts = [reply.starts + place for reply, place in zip(found, places, strict=True)]
        columns = (
            np.concatenate([indices[:0], *each]) for each in (starts, [reply.lengths for reply in found])
        )
        is_found = np.repeat(list(map(bool, replies)), np.diff(bounds))
        self.sizes[indices[~is_found]] = MISSING
        return Fetched(is_found, ib.Slices(buffer, *columns))


def _bounds(is_break: ib.Array) -> list[int]:
    """Return where each run of a sequence starts and the last one ends, from the breaks between items."""
    return [0, *(is_break.nonzero()[0] + 1).tolist(), len(is_break) + 1]


class ZarrStore(AsyncStore):
    """An array in any of zarr's stores, which is read through its `get` on zarr's own event loop."""

    def __init__(self, store_path: Any) -> None:
        # On zarr's loop itself this raises its SyncError. Later it would wait for ever, on another thread.
        with contextlib.closing(asyncio.sleep(0)) as nothing:
            sync(nothing)
        self.store_path, inner = store_path, store_path.store
        while isinstance(inner, WrapperStore):
            inner = inner._store
        self._file_system = inner.fs if isinstance(inner, FsspecStore) else None
        root = (
            redact(inner.fs.unstrip_protocol(inner.path))
            if self._file_system
            else f"<{type(inner).__name__}>"
        )
        self.name = "/".join(filter(None, (root, store_path.path)))
        self._requests = asyncio.Semaphore(_MAX_REQUESTS)

    def objects(self, keys: list[str]) -> Objects:
        return _ZarrObjects(self, keys)

    async def get(self, key: str, byte_range: Any) -> Any:
        """Return an array of bytes or None. fsspec's requests are retried, and its errors are redacted."""
        request = functools.partial((self.store_path / key).get, buffer_prototype, byte_range)
        async with self._requests:
            if self._file_system:
                retry = load(".io.remote.retries:retry")
                found = await retry(request, f"{self.name}/{key}", self._file_system.storage_options)
            else:
                found = await request()
        return None if found is None else np.ascontiguousarray(found.as_numpy_array())


class _ZarrObjects(AsyncObjects):
    """A store gives no versions, so an object's first range, its index, is read again after others."""

    learns_sizes = False

    def __init__(self, store: ZarrStore, keys: list[str]) -> None:
        super().__init__([f"{store.name}/{key}" for key in keys])
        self._store, self._keys, self._firsts = store, keys, dict[int, tuple[int, Any]]()

    def run_all(self, requests: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
        found: list[Any] = sync(_gather(requests))
        return found

    async def get_whole(self, index: int, most: int) -> Any:
        return await self._store.get(self._keys[index], None)

    async def get_ranges(self, index: int, offsets: ib.Array, lengths: ib.Array) -> Reply | None:
        ends = offsets + lengths
        is_break = (offsets[1:] - ends[:-1] > _MAX_GAP) | (np.diff(offsets // _REQUEST_BYTES) != 0)
        bounds = np.array(_bounds(is_break))
        firsts, ends = np.minimum.reduceat(offsets, bounds[:-1]), np.maximum.reduceat(ends, bounds[:-1])
        runs = zip(firsts.tolist(), (ends - firsts).tolist(), strict=True)
        parts = await _gather(self._get_range(index, *run) for run in runs)
        if index in self._firsts:
            offset, before = self._firsts[index]
            if not np.array_equal(await self._get_range(index, offset, len(before)), before):
                raise FileChangedError(self.names[index])
        if any(part is None for part in parts):
            return None
        if self.are_shards:
            self._firsts.setdefault(index, (int(firsts[0]), parts[0]))
        sizes, owners = np.array(list(map(len, parts))), np.arange(len(parts)).repeat(np.diff(bounds))
        starts = np.minimum(offsets - firsts[owners], sizes[owners])
        lengths = np.minimum(lengths, sizes[owners] - starts)
        data = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return Reply(data, starts + (sizes.cumsum() - sizes)[owners], lengths)

    async def _get_range(self, index: int, offset: int, length: int) -> Any:
        request = SuffixByteRequest(-offset) if offset < 0 else RangeByteRequest(offset, offset + length)
        data = await self._store.get(self._keys[index], request)
        is_whole = data is not None and len(data) > length  # The server has ignored the range.
        return data[offset:][:length].copy() if is_whole else data


async def _gather(requests: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
    """Await some coroutines side by side. The first error stops the others, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, requests))
    except ExceptionGroup as errors:
        failure = errors.exceptions[0]
    else:
        return [task.result() for task in tasks]
    raise failure
