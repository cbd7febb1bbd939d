"""Parses a file with pydicom, within a budget, and detects the truncation and extra bytes that it ignores.

pydicom is slow to import, so the modules that every series needs load this one only when they use it.
"""

import contextlib
import functools
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydicom import FileDataset, FileMetaDataset, charset, config, datadict, uid, valuerep, values
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import Tag

import inbounds as ib
from inbounds.batching.errors import DecodeError, printable
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.columns import Indices
from inbounds.image.containers.dicom.deflate import inflate
from inbounds.image.containers.dicom.elements import PIXEL_KEYWORDS, UNDEFINED_LENGTH
from inbounds.image.containers.dicom.source import not_dicom
from inbounds.image.core.extras import require
from inbounds.image.core.sniff import HEAD_SIZE, PADDING, FileType, file_type
from inbounds.image.io.source import ByteSource, MemorySource, open_source

require("dicom", "DICOM")

_PIXEL_GROUP = 0x7FE00000
_META_GROUP, _META_SIZE = 2, 1 << 16
_EMPTY_ELEMENT, _MAX_EMPTY_ELEMENTS = bytes(8), 1024
# These estimate the memory of pydicom's objects, for each read and for each byte of a sequence.
_READ_COST, _SEQUENCE_COST = 256, 64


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
    if (element := dataset[tag]).VR == "SQ" and "Sequence" not in keyword:
        raise ValueError(f"{keyword} is a sequence")
    return element.value


class PixelElement(NamedTuple):
    """The location of the value of the pixel data element."""

    tag: int
    vr: str | None
    source: ByteSource
    start: int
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
        self._at, self.size = file.tell(), file.seek(0, io.SEEK_END)
        file.seek(self._at)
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
            self.pixels = PixelElement(tag, vr, self._source, self._at, length)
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
        if (contents := file_type(file.read(HEAD_SIZE))) is not FileType.DICOM:
            raise not_dicom(contents, source.name)
        file.seek(0)
        reader = _MeteredFile(file, source, budget, whole, inflated=False)
        with reader.as_decode_error() as stream:
            preamble, meta = _read_meta(stream)
            if value_of(meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
                reader.seek(0)
                dataset = read_partial(stream, reader.should_stop, force=True)
                return _finish(dataset, reader, source.name)
        data, damage = inflate(file, start := reader.tell(), source.name, budget)
    (inflated := io.BytesIO(data)).seek(start)
    reader = _MeteredFile(inflated, MemorySource(data, source.name), budget, whole, inflated=True)
    try:
        with reader.as_decode_error() as stream:
            dataset = _read_inflated(stream, preamble, meta, reader.should_stop)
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


def _read_inflated(file: Any, preamble: bytes | None, meta: Any, should_stop: Any = None) -> Any:
    elements = read_dataset(file, False, True, stop_when=should_stop)
    dataset = FileDataset(file, elements, preamble, FileMetaDataset(meta), False, True)
    dataset.set_original_encoding(False, True, elements.original_character_set)
    return dataset


def parse_header(header: bytes) -> Any:
    """The data set of a header that the scanner has accepted, and that is inflated if it was deflated."""
    with as_decode_error(None):
        preamble, meta = _read_meta(file := io.BytesIO(header))
        if value_of(meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            return without_pixels(_read_inflated(file, preamble, meta), None)
        return without_pixels(read_partial(io.BytesIO(header), force=True), None)


def without_pixels(dataset: Any, name: str | None, is_borrowed: bool = False) -> Any:
    """The elements before the pixel data's group. A data set that the caller gave is left as it is."""
    if is_borrowed:
        with as_decode_error(name):
            header = dataset[:_PIXEL_GROUP]
        header.file_meta = getattr(dataset, "file_meta", None)
        return header
    dataset.buffer = dataset.fileobj_type = None
    for tag in [tag for tag in map(int, dataset.keys()) if tag >= _PIXEL_GROUP]:
        del dataset[tag]
    return dataset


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


def decode_text(raw: bytes, character_set: bytes) -> str:
    """Decode a text by a value of SpecificCharacterSet."""
    with as_decode_error(None):
        encodings = charset.convert_encodings(values.convert_string(character_set, True))
        return charset.decode_bytes(raw, encodings, valuerep.TEXT_VR_DELIMS)


@functools.cache
def sequence_tags() -> Indices:
    """The tags of the standard's sequences, in ascending order."""
    return np.unique([tag for tag in datadict.keyword_dict.values() if datadict.dictionary_VR(tag) == "SQ"])


def uid_name(text: str) -> str:
    """The standard's name for a UID, or else the UID itself."""
    return uid.UID(text, validation_mode=config.IGNORE).name


def transfer_syntax_at(path: Path) -> uid.UID | None:
    return _uid_at(path, "TransferSyntaxUID")


def sop_class_at(path: Path | str) -> uid.UID | None:
    return _uid_at(path, "MediaStorageSOPClassUID")


def _uid_at(path: Path | str, keyword: str) -> uid.UID | None:
    """A UID from the file meta information, or None. The rest of the file is not read."""
    try:
        with contextlib.closing(open_source(path)) as file:
            named = _read_meta(io.BytesIO(file.read(0, _META_SIZE)))[1].get(keyword)
    except Exception:  # A file that cannot be parsed names no UID.
        return None
    return uid.UID(named) if isinstance(named, str) and named else None
