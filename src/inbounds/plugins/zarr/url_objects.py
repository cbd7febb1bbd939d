"""The objects of an array at a URL. Their requests are retried and checked like those of any remote file."""

from collections.abc import Coroutine, Iterable
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.io.remote.event_loop import gather, run
from inbounds.image.io.remote.file import RemoteFile
from inbounds.image.io.remote.ranges import merge
from inbounds.image.io.remote.source import RemoteSource, file_at
from inbounds.image.io.urls import Url, redact
from inbounds.plugins.zarr.async_objects import AsyncObjects, AsyncStore, Reply
from inbounds.plugins.zarr.objects import Objects


class UrlStore(AsyncStore):
    max_shards = 128  # An open shard holds a copy of itself if the server ignores ranges.

    def __init__(self, url: Url) -> None:
        """A key goes before an HTTP address's query, or into the first path of a chain of file systems."""
        self.name, self._storage = redact(str(url)), url.storage
        mark = "?" if url.lower().startswith(("http://", "https://")) else "::"
        at = url.find(mark, url.index("://"))
        folder, self._suffix = (str(url), "") if at < 0 else (url[:at], url[at:])
        self._prefix = folder if folder.endswith("/") else folder + "/"

    def objects(self, keys: list[str]) -> Objects:
        return _UrlObjects([Url(self._prefix + key + self._suffix, self._storage) for key in keys])


class _UrlObjects(AsyncObjects):
    def __init__(self, urls: list[Url]) -> None:
        super().__init__([redact(str(url)) for url in urls])
        self._urls, self._shards = urls, dict[int, RemoteFile]()

    def run_all(self, requests: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
        return run(gather(requests))

    async def _open(self, index: int, head_bytes: int) -> RemoteFile | None:
        file = file_at(self._urls[index])
        try:
            await file.open(head_bytes)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        self.sizes[index] = file.size
        return file

    async def get_whole(self, index: int, most: int) -> Any:
        if not (file := await self._open(index, most + 1)):
            return None
        if len(file.head) >= (size := min(file.size, most + 1)):
            await file.check_unchanged()
            return file.head[:size]
        return (await _fetch(file, np.array([0]), np.array([size]))).data

    async def get_ranges(self, index: int, offsets: ib.Array, lengths: ib.Array) -> Reply | None:
        file = self._shards.get(index) or await self._open(index, 1 if offsets[0] else int(lengths[0]))
        if not file:
            return None
        if self.are_shards:
            self._shards[index] = file
        offsets = np.where(offsets < 0, file.size + offsets, offsets).clip(0, file.size)
        return await _fetch(file, offsets, np.minimum(lengths, file.size - offsets))


async def _fetch(file: RemoteFile, offsets: ib.Array, lengths: ib.Array) -> Reply:
    starts, is_stored = np.zeros_like(offsets), lengths > 0
    runs = merge(offsets[is_stored], lengths[is_stored])
    data, starts[is_stored] = np.empty(runs.lengths.sum(), np.uint8), runs.places_of(offsets[is_stored])
    await RemoteSource(file).fill(data.data, runs.rows(), checks=True)
    return Reply(data, starts, lengths)
