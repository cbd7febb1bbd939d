"""Fetches a remote TIFF file's directories ahead of their parser, which would wait for each value in turn."""

import contextlib
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from inbounds.image.io.source import ByteSource

_SUB_IFDS, _TILE_TABLES = 330, (273, 279, 324, 325)
_TYPE_BYTES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 17: 8, 18: 8}
_MAX_VALUE_BYTES = 1 << 20  # A longer one, unless it is a table of tiles, may never be read.
_DIRECTORY_BYTES = 1 << 12
_MAX_DIRECTORY_ENTRIES, _MAX_ENTRIES, _MAX_DIRECTORIES = 1 << 12, 1 << 18, 1 << 14
_PREDICTED, _THREADS = 64, 32


class _Walk:
    """Collects the ranges of the directories' values. It ends quietly at damage, which the parser reports."""

    def __init__(self, source: ByteSource, order: str, is_big: bool) -> None:
        self._source, self._order, self._seen, self._entries = source, order, set[int](), 0
        self._count, self.offset, self._entry = (
            struct.Struct(order + each) for each in (("Q", "Q", "HHQQ") if is_big else ("H", "I", "HHII"))
        )
        self.values: dict[int, int] = {}
        """The length of the value at each offset."""
        self.sub_ifd_lists: list[tuple[int, int, int]] = []
        """The offset, the count and the item size of each list of SubIFDs."""

    def chain(self, offset: int) -> None:
        """Follow the links. Where directories are evenly spaced, as in a stack, fetch the next ones too."""
        last = stride = fetched = 0
        while offset:
            if offset - last == stride > 0 and offset >= fetched:
                fetched = offset + _PREDICTED * stride
                self.fetch(range(offset, fetched, stride))
            stride, last, offset = offset - last, offset, self.directory(offset)

    def directory(self, offset: int) -> int:
        """Note a directory's values, and return the offset of the next one, or 0."""
        is_spent = self._entries > _MAX_ENTRIES or len(self._seen) > _MAX_DIRECTORIES
        if is_spent or offset in self._seen or offset >= self._source.size:
            return 0
        self._seen.add(offset)
        (count,) = self._count.unpack(self._source.read(offset, self._count.size))
        if count > _MAX_DIRECTORY_ENTRIES:
            return 0
        start, size, field = offset + self._count.size, count * self._entry.size, self.offset.size
        data, self._entries = self._source.read(start, size + field), self._entries + count
        for number, (tag, kind, items, at) in enumerate(self._entry.iter_unpack(data[:size]), 1):
            length = items * (item_bytes := _TYPE_BYTES.get(kind, 1))
            if length <= field:
                at = start + number * self._entry.size - field
            elif at + length <= self._source.size and (length <= _MAX_VALUE_BYTES or tag in _TILE_TABLES):
                self.values[at] = length
            if tag == _SUB_IFDS and item_bytes >= 4 and items <= _PREDICTED and at < self._source.size:
                self.sub_ifd_lists.append((at, items, item_bytes))
        return int(self.offset.unpack(data[size:])[0])

    def sub_ifds(self) -> list[int]:
        lists = ((self._source.read(at, items * size), size) for at, items, size in self.sub_ifd_lists)
        found = (np.frombuffer(data, f"{self._order}u{size}", len(data) // size) for data, size in lists)
        return [offset for each in found for offset in each.tolist() if offset]

    def fetch(self, directories: Sequence[int] = ()) -> None:
        """Fetch the values noted so far, and the starts of some directories, in one round trip."""
        ranges = {at: _DIRECTORY_BYTES for at in directories if at < self._source.size} | self.values
        self._source.prefetch(np.array(list(ranges), np.int64), np.array(list(ranges.values()), np.int64))
        self.values = {}


def prefetch_directories(source: ByteSource) -> None:
    """Take a round trip for each link that leads to another part of the file, and one for all the values."""
    header = source.read(0, 16)
    walk = _Walk(source, "<" if header.startswith(b"II") else ">", b"+" in header[2:4])
    with contextlib.suppress(struct.error):
        walk.chain(walk.offset.unpack_from(header, walk.offset.size)[0])
        if sum(items for _, items, _ in walk.sub_ifd_lists) > _PREDICTED:
            walk.fetch()  # The lists themselves are among the values.
        walk.fetch(children := walk.sub_ifds())
        for child in children:
            walk.directory(child)
    walk.fetch()


def prefetch_together(sources: Sequence[ByteSource]) -> None:
    """Do `prefetch_directories` on several files at once. An error will come again when its file is read."""
    with ThreadPoolExecutor(_THREADS) as threads:
        for source in sources:
            threads.submit(prefetch_directories, source)
