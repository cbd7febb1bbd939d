"""Parses a file with pydicom, within a budget, and detects the truncation and extra bytes that it ignores."""

import contextlib
import functools
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydicom import FileDataset, FileMetaDataset, uid
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import Tag

import inbounds as ib
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.core.sniff import HEAD_SIZE, PADDING, FileType, describe_mistake, file_type
from inbounds.image.errors import DecodeError, printable
from inbounds.image.io.files import open_regular
from inbounds.image.io.source import ByteSource, MemorySource

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM = b"\xfe\xff\x00\xe0"
PIXEL_KEYWORDS = {0x7FE00010: "PixelData", 0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData"}

_META_GROUP, _META_SIZE = 2, 1 << 16
_EMPTY_ELEMENT, _MAX_EMPTY_ELEMENTS = bytes(8), 1024
# Deflate expands a byte to at most 1032. The chunk is the bytes that zlib is fed at once.
_DEFLATE_RATIO, _DEFLATE_CHUNK = 1032, 4096
# These estimate the memory of pydicom's objects, for each read and for each byte of a sequence.
_READ_COST, _SEQUENCE_COST = 256, 64
_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


@contextlib.contextmanager
def as_decode_error(name: str | None) -> Iterator[None]:
    """Turn any exception from pydicom into a DecodeError that names the file.

    pydicom converts values when they are used, and raises errors of many classes for the bad ones.
    """
    try:
        yield
    except (ib.Error, MemoryError):
        raise
    except Exception as error:
        raise DecodeError("damaged", f"invalid DICOM: {printable(error)}", None, name) from error


tag_of = functools.cache(Tag)  # pydicom is slow to look up a keyword.


def value_of(dataset: Any, keyword: str) -> Any:
    """An element's value, or None if it is absent. Call this under `as_decode_error`.

    A sequence in the place of another value is refused, since pydicom may never finish printing a deep one.
    """
    if (tag := tag_of(keyword)) not in dataset:
        return None
    if (element := dataset[tag]).VR == "SQ" and not keyword.endswith("Sequence"):
        raise ValueError(f"{keyword} is a sequence")
    return element.value


class PixelElement(NamedTuple):
    """The location of the value of the pixel data element."""

    keyword: str
    vr: str | None
    source: ByteSource
    start: int
    size: int
    """The bytes that the file has of the value. With an undefined length, that is the rest of the file."""
    length: int
    """The length that the element declares."""


class ParsedFile(NamedTuple):
    """A file's data set, and what parsing found besides."""

    dataset: Any
    pixels: PixelElement | None = None
    """The pixel data element, if parsing stopped there."""
    dropped: str | None = None
    """A description of any content of the file that is neither in the data set nor padding."""
    damage: DecodeError | None = None
    """The error in a deflated data set, which was parsed as far as it goes."""


class _MeteredFile:
    """The file that pydicom reads, which never allocates for a length beyond the file or the budget.

    Its `should_stop` is pydicom's `stop_when` callback, and so sees each top-level element.
    """

    def __init__(
        self, file: BinaryIO, source: ByteSource, budget: Budget, whole: bool, inflated: bool
    ) -> None:
        self._file, self._source, self._budget = file, source, budget
        self._is_whole, self._is_inflated = whole, inflated
        self.size, self._at = file.seek(0, io.SEEK_END), file.seek(0)
        self._empty, self._last, self._has_pixels = 0, -1, False
        self._seen: set[int] = set()
        self.repeated: int | None = None
        """A tag that occurs twice. pydicom keeps only its last value."""
        self.pixels: PixelElement | None = None
        self.failure: Exception | None = None
        """The exception that a read raised, which pydicom may replace with one of its own."""

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = self._file.seek(offset, whence)
        return self._at

    def read(self, size: int) -> bytes:
        size = max(min(size, self.size - self._at), 0)
        try:
            if self._is_inflated:
                self._budget.spend(_READ_COST + (0 if self._has_pixels else size), self._source.name)
            elif not self._is_whole:
                self._budget.spend(size, self._source.name)
            data = self._file.read(size)
            self._empty = self._empty + 1 if data == _EMPTY_ELEMENT else 0
            if self._empty > _MAX_EMPTY_ELEMENTS:  # pydicom would read an element for every 8 of them.
                cause = "the file has zeros in place of its elements"
                raise DecodeError("truncated", cause, self._at, self._source.name)
        except (DecodeError, OSError, MemoryError) as error:
            self.failure = error
            raise
        self._at += len(data)
        return data

    def should_stop(self, tag: int, vr: str | None, length: int) -> bool:
        """Stop at the pixel data or, if the whole file is wanted, at bytes after it that are no element."""
        tag = int(tag)
        if tag in PIXEL_KEYWORDS and not self._is_whole:
            size = self.size - self._at if length == UNDEFINED_LENGTH else min(length, self.size - self._at)
            self.pixels = PixelElement(PIXEL_KEYWORDS[tag], vr, self._source, self._at, size, length)
            return True
        is_odd = tag <= self._last or tag >> 16 >= 0xFFFE or self.size < length < UNDEFINED_LENGTH
        if self._has_pixels and is_odd:
            return True
        if tag in self._seen and len(self._seen) > 1:  # pydicom may ask twice about the first.
            self.repeated = tag
        self._seen.add(tag)
        self._last, self._has_pixels = tag, self._has_pixels or tag in PIXEL_KEYWORDS
        may_be_sequence = vr in ("SQ", "UN", None) and tag not in PIXEL_KEYWORDS
        # pydicom parses a sequence only when it is used, so it is charged for now.
        if self._is_inflated and may_be_sequence and length <= self.size:
            self._budget.spend(_SEQUENCE_COST * length, self._source.name)
        return False

    @contextlib.contextmanager
    def as_decode_error(self) -> Iterator[Any]:
        try:
            with as_decode_error(self._source.name):
                yield self
        except DecodeError:
            if self.failure is None:
                raise
        if self.failure is not None:
            raise self.failure


def parse(source: ByteSource, budget: Budget, *, whole: bool) -> ParsedFile:
    """A file's data set: all of it if `whole`, and otherwise the elements before the pixels."""
    with source.as_file() as file:
        _check_is_dicom(file_type(file.read(HEAD_SIZE)), source.name)
        reader = _MeteredFile(file, source, budget, whole, inflated=False)
        with reader.as_decode_error() as stream:
            preamble, meta = _read_meta(stream)
            if value_of(meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
                reader.seek(0)
                dataset = read_partial(stream, reader.should_stop, force=True)
                return _finish(dataset, reader, source.name)
        data, damage = _inflate(file, reader.tell(), reader.size, source.name, budget)
    reader = _MeteredFile(io.BytesIO(data), MemorySource(data, source.name), budget, whole, inflated=True)
    try:
        with reader.as_decode_error() as stream:
            elements = read_dataset(stream, False, True, stop_when=reader.should_stop)
            dataset = FileDataset(stream, elements, preamble, FileMetaDataset(meta), False, True)
            dataset.set_original_encoding(False, True, elements.original_character_set)
            return _finish(dataset, reader, source.name)._replace(damage=damage)
    except DecodeError as error:
        raise (damage if damage and budget.left >= 0 else error) from None


def _read_meta(file: Any) -> tuple[bytes | None, Any]:
    """Read the preamble and the file meta information."""
    preamble = read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != _META_GROUP)
    if any(element.VR == "SQ" for element in meta.values()):  # pydicom would print it: see `value_of`.
        raise ValueError("the file meta information has an element that is a sequence")
    return preamble, meta


def _check_is_dicom(contents: FileType, name: str | None) -> None:
    if contents is FileType.EMPTY:
        raise DecodeError("truncated", "the input is empty", 0, name)
    if contents is not FileType.DICOM:
        cause = "this is not a DICOM file"
        if contents is not FileType.UNKNOWN:
            cause = f"{describe_mistake(contents)}; it is not DICOM"
        raise DecodeError("unsupported", cause, 0, name)


def _inflate(
    file: BinaryIO, start: int, end: int, name: str | None, budget: Budget
) -> tuple[bytes, DecodeError | None]:
    """Inflate the data set as far as it goes. Also gives the error that ended it early, if any."""

    def run(keep: bool) -> tuple[bytes, DecodeError | None]:
        inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
        file.seek(start)
        while not inflater.eof and (chunk := file.read(_DEFLATE_CHUNK)):
            try:
                piece = inflater.decompress(chunk)
            except zlib.error:
                return inflated.getvalue(), DecodeError("damaged", "the deflated data is invalid", None, name)
            budget.spend(len(piece), name)
            if keep:
                inflated.write(piece)
        cut = DecodeError("truncated", "the file ends inside its deflated data", end, name)
        return inflated.getvalue(), None if inflater.eof else cut

    if (end - start) * _DEFLATE_RATIO > (left := budget.left):
        run(keep=False)  # No header gives the size, so it is measured before anything is kept.
        budget.left = left
    return run(keep=True)


def _finish(dataset: Any, reader: _MeteredFile, name: str | None) -> ParsedFile:
    dataset.buffer = dataset.fileobj_type = None  # These attributes would keep the file alive.
    if reader.pixels:
        return ParsedFile(dataset, reader.pixels)
    if not len(dataset):  # pydicom gives an empty data set if an element lacks its delimiter.
        raise DecodeError("truncated", "the file ends before its data set does", reader.size, name)
    if dropped := _drop_truncated_element(dataset, name, reader.size) or len(
        reader.read(reader.size).strip(PADDING)
    ):
        return ParsedFile(dataset, dropped=f"{dropped:,} bytes after its last element")
    repeated = None if reader.repeated is None else f"one of its two elements {Tag(reader.repeated)}"
    return ParsedFile(dataset, dropped=repeated)


def _drop_truncated_element(dataset: Any, name: str | None, size: int) -> int:
    """Remove a truncated last element and give its size. Before the pixel data, one is an error."""
    tags = list(dataset.keys())
    last = dataset.get_item(tags[-1], keep_deferred=True)
    if not last.is_raw or last.length in (UNDEFINED_LENGTH, len(last.value or b"")):
        return 0
    if not any(tag in PIXEL_KEYWORDS for tag in tags[:-1]):
        raise DecodeError("truncated", f"the file ends inside the element {last.tag}", size, name)
    del dataset[last.tag]
    return 8 + len(last.value or b"")


def syntax_of(dataset: Any) -> uid.UID:
    """A data set's transfer syntax. If it names none, this is the uncompressed one of its encoding."""
    named = value_of(getattr(dataset, "file_meta", None) or {}, "TransferSyntaxUID")
    return uid.UID(named or _SYNTAXES.get(dataset.original_encoding, uid.ExplicitVRLittleEndian))


def transfer_syntax_at(path: Path) -> uid.UID | None:
    return _uid_at(path, "TransferSyntaxUID")


def sop_class_at(path: Path) -> uid.UID | None:
    return _uid_at(path, "MediaStorageSOPClassUID")


def _uid_at(path: Path, keyword: str) -> uid.UID | None:
    """A UID from the file meta information, or None. The rest of the file is not read."""
    try:
        with open_regular(path) as file:
            named = _read_meta(io.BytesIO(file.read(_META_SIZE)))[1].get(keyword)
    except Exception:  # A file that cannot be parsed names no UID.
        return None
    return uid.UID(named) if isinstance(named, str) and named else None
