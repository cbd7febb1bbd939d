"""A DICOM instance, which is one file or data set, and its frames as they are stored."""

import io
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from pydicom import uid

from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.encapsulation import Fragment, find_frames
from inbounds.image.containers.dicom.native import NativeLayout
from inbounds.image.containers.dicom.parsing import (
    ITEM,
    PIXEL_KEYWORDS,
    UNDEFINED_LENGTH,
    ParsedFile,
    PixelElement,
    as_decode_error,
    parse,
    syntax_of,
    value_of,
)
from inbounds.image.containers.dicom.pixel_format import PixelModule
from inbounds.image.core.registry import Codec, codec_for_transfer_syntax
from inbounds.image.core.stream_spec import NO_SPEC, StreamSpec
from inbounds.image.errors import DecodeError, Kind, printable
from inbounds.image.io.source import ByteSource, MemorySource
from inbounds.image.limits import DEFAULT_LIMITS

_NATIVE = tuple(uid.UncompressedTransferSyntaxes)

_BYTE_VRS = None, "OB", "OW", "OB or OW", "OF", "OD", "OL", "OV", "UN"
_NATIVE_BITS = {"PixelData": (1, 8, 16, 32, 64), "FloatPixelData": (32,), "DoubleFloatPixelData": (64,)}
_PIXEL_GROUP = 0x7FE00000
_COMPARED_AT_ONCE, _DELIMITER_SIZE = 1 << 20, 8


class Instance:
    """A data set with its transfer syntax and the location of its pixel data."""

    def __init__(self, dataset: Any, name: str | None, syntax: uid.UID | None = None) -> None:
        self.dataset, self.name = dataset, name
        with as_decode_error(name):
            self.syntax = syntax or syntax_of(dataset)
        self.keyword = next((keyword for tag, keyword in PIXEL_KEYWORDS.items() if tag in dataset), None)
        """The keyword of the element that holds the pixels."""
        self._parsed = ParsedFile(dataset)

    @classmethod
    def of_bytes(cls, data: bytes, name: str | None) -> "Instance":
        """Parse all of a file's elements, the pixel data included."""
        parsed = parse(MemorySource(bytes(data), name), Budget(DEFAULT_LIMITS), whole=True)
        if parsed.damage:
            raise parsed.damage
        return cls._of(parsed, name)

    @classmethod
    def of_source(cls, source: ByteSource, budget: Budget) -> "Instance":
        """Parse a file up to its pixel data, which is read only when frames are asked for."""
        return cls._of(parse(source, budget, whole=False), source.name)

    @classmethod
    def _of(cls, parsed: ParsedFile, name: str | None) -> "Instance":
        instance = cls(parsed.dataset, name)
        instance._parsed = parsed
        if parsed.pixels:
            instance.keyword = parsed.pixels.keyword
        with as_decode_error(name):
            if instance.keyword is None and instance._is_image_object():
                raise parsed.damage or instance.error("truncated", "the image ends before its pixel data")
        return instance

    @property
    def dropped(self) -> str | None:
        """A description of any content of the file that is neither in the data set nor padding."""
        return self._parsed.dropped

    def _is_image_object(self) -> bool:
        meta = self.dataset.file_meta
        kind = uid.UID(
            str(value_of(self.dataset, "SOPClassUID") or value_of(meta, "MediaStorageSOPClassUID") or "")
        )
        is_image = "Image Storage" in kind.name or "BitsAllocated" in self.dataset
        return is_image and "PixelDataProviderURL" not in self.dataset

    def error(self, kind: Kind, cause: str) -> DecodeError:
        return DecodeError(kind, printable(cause), None, self.name)

    def _attribute(self, keyword: str, default: Any = None) -> Any:
        value = value_of(self.dataset, keyword)
        if value in (None, "") and default is None:
            raise self.error("damaged", f"the image has no {keyword}")
        return default if value in (None, "") else value

    @cached_property
    def header(self) -> PixelModule:
        if self.keyword is None:
            raise self.error("unsupported", "this DICOM file holds no image")
        with as_decode_error(self.name):
            allocated = int(self._attribute("BitsAllocated"))
            stored = int(self._attribute("BitsStored", allocated))
            representation = self._attribute("PixelRepresentation", 0)
            if representation not in (0, 1):
                raise self.error("damaged", "PixelRepresentation is neither 0 nor 1, so the sign is unknown")
            header = PixelModule(
                rows=int(self._attribute("Rows")),
                columns=int(self._attribute("Columns")),
                samples=int(self._attribute("SamplesPerPixel", 1)),
                allocated=allocated,
                stored=stored,
                high_bit=int(self._attribute("HighBit", stored - 1)),
                signed=bool(representation),
                photometric=str(self._attribute("PhotometricInterpretation")).strip().upper(),
            )
        if min(header.rows, header.columns, header.samples) < 1 or not 1 <= stored <= allocated <= 64:
            raise self.error("damaged", f"no image has {header}")
        return header

    @cached_property
    def declared_count(self) -> int:
        """The number of frames that NumberOfFrames declares."""
        with as_decode_error(self.name):
            count = int(self._attribute("NumberOfFrames", 1)) or 1
        if count < 0:
            raise self.error("damaged", f"NumberOfFrames is {count}")
        return count

    @cached_property
    def count(self) -> int:
        """How many frames the pixel data has, whole or not. `damage` says whether that is too few."""
        if self.is_native:
            return self.layout.frames_in(self._pixels, self.declared_count)
        return len(self._fragments)

    @property
    def damage(self) -> DecodeError | None:
        """The error for samples that are missing, as far as that is known without decoding."""
        count, declared = self.count, self.declared_count
        if self._parsed.damage:
            return self._parsed.damage
        if self.is_native:
            size, needed = self._pixels.size, self.native_size
            cause = f"the pixel data has {size:,} of its {needed:,} bytes"
            return self.error("truncated", cause) if size < needed else None
        if any(fragment.is_truncated for frame in self._fragments[-1:] for fragment in frame):
            return self.error("truncated", f"the pixel data ends inside frame {count - 1}")
        if count < declared:
            kind: Kind = "truncated" if self._lacks_delimiter() else "damaged"
            return self.error(kind, f"NumberOfFrames is {declared}, but there are {count}")
        return None

    def _lacks_delimiter(self) -> bool:
        """Whether the file ends before the delimiter after its last fragment. A parsed data set has none."""
        pixels, last = self._parsed.pixels, [each for frame in self._fragments[-1:] for each in frame]
        if pixels is None or pixels.length != UNDEFINED_LENGTH:
            return False
        return not last or pixels.start + pixels.size - last[-1].start - last[-1].size < _DELIMITER_SIZE

    @cached_property
    def _pixels(self) -> PixelElement:
        if self._parsed.pixels:
            self._check_vr(self._parsed.pixels.vr)
            return self._parsed.pixels
        data, element = self.pixel_data, self.dataset[self.keyword]
        length = UNDEFINED_LENGTH if element.is_undefined_length else len(data)
        return PixelElement(
            str(self.keyword), element.VR, MemorySource(data, self.name), 0, len(data), length
        )

    def _check_vr(self, vr: str | None) -> None:
        if vr not in _BYTE_VRS:
            raise self.error("damaged", f"the pixel data has the VR {vr}, which does not hold bytes")

    @property
    def pixel_data(self) -> bytes:
        """The value of the pixel data element, if the data set holds it."""
        with as_decode_error(self.name):
            self._check_vr(self.dataset.get_item(self.keyword, keep_deferred=True).VR)
            value = self.dataset[self.keyword].value
            if isinstance(value, io.BufferedIOBase):
                raise self.error("unsupported", "pixel data in a buffer; give its bytes")
            return value if isinstance(value, bytes) else b"" if value is None else bytes(memoryview(value))

    def without_pixels(self) -> Any:
        """The elements before the pixel data's group. A data set that the caller gave is left as it is."""
        if self._parsed.pixels:
            for tag in [tag for tag in map(int, self.dataset.keys()) if tag >= _PIXEL_GROUP]:
                del self.dataset[tag]
            return self.dataset
        with as_decode_error(self.name):
            header = self.dataset[:_PIXEL_GROUP]
        header.file_meta = getattr(self.dataset, "file_meta", None)
        return header

    def has_pixels_of(self, other: "Instance") -> bool:
        own, theirs = self._pixels, other._pixels
        if own.size != theirs.size:
            return False
        with own.source.opened() as first, theirs.source.opened() as second:
            parts = (
                (at, min(_COMPARED_AT_ONCE, own.size - at)) for at in range(0, own.size, _COMPARED_AT_ONCE)
            )
            return all(
                first.read(own.start + at, size) == second.read(theirs.start + at, size) for at, size in parts
            )

    @property
    def is_native(self) -> bool:
        return self.syntax in _NATIVE

    @property
    def codec(self) -> Codec | None:
        """The codec of the transfer syntax, or None if the registry has none."""
        return codec_for_transfer_syntax(self.syntax)

    @cached_property
    def stream_spec(self) -> StreamSpec:
        """What the decoder is told about the frames. Only a codec without headers needs anything."""
        if self.codec is None or self.codec.signatures:
            return NO_SPEC
        header = self.header
        if header.allocated not in (8, 16, 32, 64):
            raise self.error("unsupported", f"{self.syntax.name} with BitsAllocated {header.allocated}")
        return StreamSpec(self.codec.name, header.shape, np.dtype(f"u{header.allocated // 8}"))

    @cached_property
    def layout(self) -> NativeLayout:
        """The layout that the frames have, or would have, uncompressed."""
        header, pixels = self.header, self._pixels
        if self.is_native and pixels.length == UNDEFINED_LENGTH:
            raise self.error("damaged", f"the pixel data is compressed, but claims to be {self.syntax.name}")
        if self.is_native and header.allocated not in _NATIVE_BITS[pixels.keyword]:
            raise self.error("unsupported", f"{pixels.keyword} with BitsAllocated {header.allocated}")
        with as_decode_error(self.name):
            planar = int(self._attribute("PlanarConfiguration", 0)) if header.samples > 1 else 0
        full = NativeLayout(header, self.syntax, planar, is_subsampled=False)
        is_short = self.is_native and pixels.size < full.size(self.declared_count)
        return full._replace(planar=0, is_subsampled=True) if header.is_labelled_422 and is_short else full

    @property
    def native_size(self) -> int:
        """The bytes that the declared frames take if they are not compressed."""
        return self.layout.size(self.declared_count)

    @cached_property
    def _fragments(self) -> list[list[Fragment]]:
        if self.codec is None:
            raise self.error("unsupported", f"the transfer syntax is {self.syntax.name}")
        pixels = self._pixels
        with pixels.source.opened() as source:
            if not ITEM.startswith(source.read(pixels.start, min(len(ITEM), pixels.size))):
                cause = f"the pixel data is not compressed, but claims to be {self.syntax.name}"
                raise self.error("damaged", cause)
            return find_frames(source, pixels.start, pixels.start + pixels.size, self.declared_count)

    def coded_size(self, number: int) -> int:
        return 0 if self.is_native else sum(fragment.size for fragment in self._fragments[number])

    def read(self, numbers: Iterable[int]) -> dict[int, Any]:
        """Read some frames as they are stored: codestreams, or arrays of shape (rows, columns, samples)."""
        with self._pixels.source.opened() as source:
            if self.is_native:
                with as_decode_error(self.name):
                    return self.layout.read(source, self._pixels, numbers)
            return {
                number: b"".join(source.read(each.start, each.size) for each in self._fragments[number])
                for number in sorted(set(numbers))
            }
