"""Reads a TIFF file's directories through tifffile: each one once, and within a budget of bytes."""

import contextlib
import io
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Literal

from inbounds.batching.errors import DecodeError, Kind
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import Limits
from inbounds.image.containers.tiff.geotags import GEO_TAGS
from inbounds.image.containers.tiff.stacks import contiguous_pages
from inbounds.image.io.source import ByteSource

_FORMATS = {b"II*\0": "CLASSIC_LE", b"MM\0*": "CLASSIC_BE", b"II+\0": "BIG_LE", b"MM\0+": "BIG_BE"}
"""tifffile's name for the layout that each signature announces."""
_HEADER_BYTES, _MAX_ENTRIES = 8, 4096  # tifffile takes a longer directory for damage too.
_MEMORY_PER_BYTE = 32  # tifffile makes a Python object of every number.
_ALWAYS_ALLOWED = 32 << 20
_REREADS, _SPARE_BYTES = 4, 1 << 18  # Directories may share values, such as their JPEG tables.
_MIN_SKIPPED_PAGES = 64

_STRIP_TAGS, _TILE_TAGS, _SUB_IFDS, _JPEG_TABLES = (273, 279), (324, 325), 330, 347
_DESCRIPTIVE_TAGS = frozenset(
    {254, 255, 256, 257, 258, 259, 262, 266, 270, 274, 277, 278, 282, 284, 296, 305, 317, 320, 322, 323, 332}
    | {292, 338, 339, 529, 530, 532, 32997, 32998, 34675, *GEO_TAGS}
)
"""The tags that this package asks a keyframe about, directly or through tifffile's properties."""
_UNSIGNED_TYPES, _BYTE_TYPES = {3: "H", 4: "I", 13: "I", 16: "Q", 18: "Q"}, (1, 7)
_DIMENSION_TAGS = frozenset({256, 257, 277, 322, 323, 32997, 32998})
_SEQUENCE_TYPES = (1, 2, 5, 7, 10)  # tifffile gives even one value of these as bytes, text or a pair.

Entry = tuple[int, int, int, bytes]
"""A directory entry: its tag, type and count, and the field that holds its value or that value's offset."""


class _BudgetExceeded(BaseException):
    """Stops tifffile, which would log an ordinary exception and go on."""


class _LimitedFile(io.RawIOBase):
    """A file that raises once more than `allowed` bytes have been read from it in all."""

    def __init__(self, file: BinaryIO, size: int, allowed: int) -> None:
        self._file, self._size, self._left, self._at = file, size, allowed, 0

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = int(offset) + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        available = max(self._size - self._at, 0) if self._at >= 0 else 0
        size = available if size < 0 else min(int(size), available)
        self._left -= size
        if self._left < 0:
            raise _BudgetExceeded
        if not size:
            return b""
        self._file.seek(self._at)
        data = bytes(self._file.read(size))
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class Directories:
    """A file's image file directories (IFDs), as tifffile's pages and frames.

    tifffile is slow to parse a whole directory, and a stack has thousands that differ only in where their
    tiles are. Such a directory becomes a `TiffFrame`, whose `keyframe` is the first page with the same
    descriptive tags. A page is its own keyframe.
    """

    def __init__(
        self, tiff: Any, file: _LimitedFile, source: ByteSource, limits: Limits, partial: bool
    ) -> None:
        self._limits, self.allowed_bytes = limits, _allowed_bytes(limits)
        self.tiff, self.is_intact = tiff, True
        """Whether the chain has no loop and no lost directory, so that tifffile may walk it too."""
        self.pages: list[Any] = []
        """The main chain, which ends where it comes back on itself, as in libtiff.

        Of a long stack that ImageJ has stored in one piece, it has only the first, which stands for all.
        """
        self._file, self.source, self._partial, self._tifffile = file, source, partial, load("tifffile")
        self._format, self._keyframes = tiff.tiff, dict[tuple[Any, ...], Any]()
        self._values: dict[Entry, bytes] = {}
        self._value_sizes = {
            kind: struct.calcsize(f"={code}") for kind, code in self._tifffile.TIFF.DATA_FORMATS.items()
        }
        tiff.is_lsm = tiff.pages.first.is_lsm  # Now that it is open, tifffile may mend such a file's pages.
        offset, seen = tiff.pages.first.offset, set()
        while offset and offset not in seen:
            seen.add(offset)
            page, offset = self._read(offset, (len(self.pages),))
            self.pages += [] if page is None else [page]
            if len(seen) == len(self.pages) == 2 and self._is_one_piece(offset):
                del self.pages[1]
                return
        self.is_intact &= not offset

    def _is_one_piece(self, third: int) -> bool:
        """Whether the chain is just that of an ImageJ stack whose pages follow one another.

        Its later directories are evenly spaced, so the last is found without the others.
        """
        (first, second), layout = self.pages, self._format
        if not first.is_imagej or first.is_ome or first.subifds or second.keyframe.hash != first.hash:
            return False
        if (count := contiguous_pages(first)) < _MIN_SKIPPED_PAGES or third <= second.offset:
            return False
        start, head = first.dataoffsets[0], self._bytes_at(second.offset, layout.tagnosize)
        size = struct.unpack(layout.tagnoformat, head)[0] * layout.tagsize
        last = self._bytes_at(
            second.offset + (count - 2) * (third - second.offset), len(head) + size + layout.offsetsize
        )
        if not last.startswith(head) or last[len(head) + size :] != bytes(layout.offsetsize):
            return False
        entries = {
            each[0]: each for each in struct.iter_unpack(_entry_format(layout), last[len(head) :][:size])
        }
        found = *second.dataoffsets[:1], *self._integers(entries.get(_STRIP_TAGS[0]))[:1]
        return found == (start + first.nbytes, start + (count - 1) * first.nbytes)

    def of_companion(self, source: ByteSource) -> contextlib.AbstractContextManager["Directories"]:
        """Lend the directories of another file, under the same options."""
        return read_directories(source, self._limits, self._partial)

    def sub_ifds(self, page: Any) -> list[Any]:
        """The SubIFDs of a page that have an image. An offset of 0 is one that was never written."""
        if not page.subifds:
            return []
        offsets = [offset for offset in dict.fromkeys(page.subifds) if offset not in (0, page.offset)]
        found = (self._read(offset, (page.index, number))[0] for number, offset in enumerate(offsets))
        return [child for child in found if child is not None and child.shape]

    def _read(self, offset: int, index: tuple[int, ...]) -> tuple[Any, int]:
        """Read a directory, which is None if it is lost, and the offset of the next one, which may be 0."""
        layout = self._format
        count = self._bytes_at(offset, layout.tagnosize)
        if len(count) < layout.tagnosize:
            return self._report_lost("truncated", index, "starts beyond the end of the file", offset)
        size = struct.unpack(layout.tagnoformat, count)[0] * layout.tagsize
        if offset < _HEADER_BYTES or size > _MAX_ENTRIES * layout.tagsize:
            return self._report_lost("damaged", index, "is not a directory", offset)
        data = self._file.read(size + layout.offsetsize)
        if size < len(data) < size + layout.offsetsize or len(data) < size:
            return self._report_lost("truncated", index, "is cut short", offset)
        # Some writers end the file with the last entry, and leave out the link.
        link = struct.unpack(layout.offsetformat, data[size:])[0] if data[size:] else 0
        entries = list(struct.iter_unpack(_entry_format(layout), data[:size]))
        if problem := _invalid_dimension(entries):
            return self._report_lost("damaged", index, problem, offset)
        try:
            page = self._parse(offset, index, entries)
        except self._tifffile.TiffFileError as error:
            return self._report_lost("damaged", index, f"cannot be parsed: {error!s:.200}", offset)
        if not all(page.shape or (0,)) and any(page.databytecounts):
            self._report_lost("damaged", index, "has tiles but no size", offset)
        return page, link

    def _report_lost(self, kind: Kind, index: tuple[int, ...], problem: str, offset: int) -> tuple[None, int]:
        """Raise an error, or with `partial` give what `_read` gives for a lost directory."""
        if not self._partial:
            name = f"SubIFD {index[1]} of " if len(index) > 1 else ""
            cause = f"{name}directory {index[0]} {problem}, so pages or levels may be missing"
            raise DecodeError(kind, f"{cause}; partial=True opens the others", offset, self.source.name)
        self.is_intact = False
        return None, 0

    def _parse(self, offset: int, index: tuple[int, ...], entries: list[Entry]) -> Any:
        if index == (0,):  # This page gets no key, so that a file of one page reads its tags once.
            return self.tiff.pages.first
        key = len(index), *[(*e[:2], self._value(e)) for e in entries if e[0] in _DESCRIPTIVE_TAGS]
        keyframe = self._keyframes.get(key)
        if keyframe is not None and (frame := self._as_frame(keyframe, offset, index, entries)) is not None:
            return frame
        self.tiff.filehandle.seek(offset)
        page = self._tifffile.TiffPage(self.tiff, index)
        if not page.is_ndpi:  # Its offsets have further bits outside their entries.
            self._keyframes[key] = page
        return page

    def _as_frame(self, keyframe: Any, offset: int, index: tuple[int, ...], entries: list[Entry]) -> Any:
        """Make a frame of a directory, or give None if the tags that locate its tiles are at all unusual."""
        by_tag = {entry[0]: entry for entry in entries}
        offsets, lengths = (
            self._integers(by_tag.get(tag)) for tag in (_TILE_TAGS if keyframe.is_tiled else _STRIP_TAGS)
        )
        subifds, tables = self._integers(by_tag.get(_SUB_IFDS)), by_tag.get(_JPEG_TABLES)
        if (
            len(by_tag) < len(entries)
            or not len(offsets) == len(lengths) == len(keyframe.dataoffsets) > 0
            or (_SUB_IFDS in by_tag and not subifds)
            or (tables and tables[1] not in _BYTE_TYPES)
        ):
            return None
        frame = self._tifffile.TiffFrame(
            self.tiff, index, offset=offset, keyframe=keyframe, dataoffsets=offsets, databytecounts=lengths
        )
        frame.subifds, frame.jpegtables = subifds, tables and self._value(tables)
        return frame

    def _integers(self, entry: Entry | None) -> tuple[int, ...]:
        """An entry's unsigned integers. There are none if it is absent, cut short or of another type."""
        if entry is None or entry[1] not in _UNSIGNED_TYPES:
            return ()
        if len(data := self._value(entry)) < entry[2] * self._value_sizes[entry[1]]:
            return ()
        return struct.unpack(f"{self._format.byteorder}{entry[2]}{_UNSIGNED_TYPES[entry[1]]}", data)

    def _value(self, entry: Entry) -> bytes:
        """The bytes of an entry's value. One that several directories point to is read once."""
        _, kind, count, field = entry
        if (size := count * self._value_sizes.get(kind, 0)) <= len(field):
            return field[:size]
        if (value := self._values.get(entry)) is None:
            offset = int.from_bytes(field, "little" if self._format.byteorder == "<" else "big")
            is_inside = offset + size <= self.source.size
            value = self._values[entry] = self._bytes_at(offset, size) if is_inside else b""
        return value

    def _bytes_at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


def _allowed_bytes(limits: Limits) -> int:
    """How much metadata may be read of one file."""
    return max(limits.decoded_bytes // _MEMORY_PER_BYTE, _ALWAYS_ALLOWED)


def _entry_format(layout: Any) -> str:
    """The `struct` format of an `Entry`, which has 12 bytes in classic TIFF and 20 in BigTIFF."""
    return f"{layout.byteorder}{'HHI4s' if layout.tagsize == 12 else 'HHQ8s'}"


def _invalid_dimension(entries: Iterable[Entry]) -> str | None:
    """Describe the first dimension that is not one number, if there is any.

    tifffile multiplies dimensions as it parses a directory, which would repeat a sequence without bound.
    """
    for tag, kind, count, _ in entries:
        if tag in _DIMENSION_TAGS and (count > 1 or kind in _SEQUENCE_TYPES):
            return f"has a dimension, in tag {tag}, that is not one number"
    return None


def check_first_directory(file: BinaryIO | _LimitedFile, name: str | None, partial: bool = False) -> None:
    """Raise a DecodeError if a TIFF file's first directory is lost or unsafe to parse, or rewind the file.

    tifffile parses that directory as it opens the file, and only logs that it is lost.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    layout = getattr(load("tifffile").TIFF, _FORMATS[file.read(4)])
    order: Literal["little", "big"] = "little" if layout.byteorder == "<" else "big"

    def require(end: int, cause: str) -> None:
        if end > size:
            raise DecodeError("truncated", cause, size, name)

    require(2 * layout.offsetsize, "the file ends before the offset of its first directory")
    file.seek(layout.offsetsize)  # In both layouts, the first offset is at the byte that is its size.
    if not (offset := int.from_bytes(file.read(layout.offsetsize), order)):
        raise DecodeError("damaged", "it has no directory; its writer may not have finished", 0, name)
    require(offset + layout.tagnosize, "directory 0 starts beyond the end of the file")
    file.seek(offset)
    if (count := int.from_bytes(file.read(layout.tagnosize), order)) > _MAX_ENTRIES:
        raise DecodeError("damaged", "directory 0 is not a directory", offset, name)
    require(file.tell() + count * layout.tagsize, "directory 0 is cut short")
    entries = list(struct.iter_unpack(_entry_format(layout), file.read(count * layout.tagsize)))
    if problem := _invalid_dimension(entries):
        raise DecodeError("damaged", f"directory 0 {problem}", 0, name)
    for tag, kind, count, field in () if partial else entries:
        if tag in _STRIP_TAGS + _TILE_TAGS and kind in _UNSIGNED_TYPES:
            length = count * struct.calcsize(f"={_UNSIGNED_TYPES[kind]}")
            if length > len(field):
                require(int.from_bytes(field, order) + length, "directory 0's list of tiles is cut short")
    file.seek(0)


@contextlib.contextmanager
def read_directories(source: ByteSource, limits: Limits, partial: bool) -> Iterator[Directories]:
    """Lend a file's directories for the length of a block.

    tifffile reads values only when they are used, so an exception from the block becomes a DecodeError.
    """
    tifffile = load("tifffile")
    if (start := source.read(0, 4)) not in _FORMATS:
        if not start:
            raise DecodeError("truncated", "the input is empty", 0, source.name)
        raise DecodeError("unsupported", "this is not a TIFF file", 0, source.name)
    if source.is_remote:
        load(".containers.tiff.prefetch").prefetch_directories(source)
    possible = _REREADS * source.size + _SPARE_BYTES
    allowed = _allowed_bytes(limits)
    name = os.path.basename(source.name or "") or None
    try:
        with source.as_file() as unmetered:
            file = _LimitedFile(unmetered, source.size, min(possible, allowed))
            check_first_directory(file, source.name, partial)
            with tifffile.TiffFile(
                file, name=name, _multifile=False, is_lsm=False, is_scanimage=False
            ) as tiff:
                yield Directories(tiff, file, source, limits, partial)
    except _BudgetExceeded:
        if possible < allowed:
            cause = "its directories hold more bytes than the file has"
            raise DecodeError("damaged", cause, 0, source.name) from None
        cause = f"its directories are too large: the limit of {limits.decoded_bytes:,} decoded bytes allows"
        raise DecodeError("unsupported", f"{cause} {allowed:,} bytes of them", 0, source.name) from None
    except (DecodeError, OSError, MemoryError):
        raise
    except Exception as error:  # tifffile raises errors of many classes for damage.
        cause = f"its directories cannot be read: {error!s:.200}"
        raise DecodeError("damaged", cause, 0, source.name) from error
