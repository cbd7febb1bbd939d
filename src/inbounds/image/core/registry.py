"""The codec registry: a row for each codec, and the ways to find a row.

A row names its codec's code as "module:attribute", so nothing of a codec is imported before it is needed.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.core.jpeg_family import looks_like_jpeg_ls
from inbounds.image.core.sniff import (
    CODESTREAM_SIGNATURE,
    JPEG_SIGNATURE,
    PNG_SIGNATURE,
    SIGNATURE_BOX,
    FileType,
)
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.inputs import InputFiles

MAX_SIGNATURE_BYTES = 16
_FEW_FILES = 8  # NumPy would take several times as long as Python to classify so few.


@dataclass(frozen=True)
class Format:
    """One of the format strings that `ImageInfo.format` gives and `encode` takes."""

    name: str
    title: str
    """The name that people know it by."""
    encoder: str | None = None
    """A function that checks a dict of options, and returns a function from an `ImageGroup` to its files."""
    max_bits: int = 16
    """The deepest samples that the encoder takes."""
    lossy_options: Mapping[str, Any] = field(default_factory=dict)
    """The options with which `warm` encodes a lossy image."""
    output_suffixes: Mapping[str, str | None] = field(default_factory=dict)
    """The suffixes that `inbounds encode` writes, usual ones first, each with its `container` option."""


@dataclass(frozen=True, eq=False)
class Codec:
    name: str
    title: str
    decoder: str
    """A subclass of `Decoder`."""
    signatures: tuple[bytes, ...] = ()
    """A stream starts with one of these. Without any, only a container's `StreamSpec` can name the codec.

    If two codecs match, the later one gets the streams that the earlier one fails with `UNKNOWN_FORMAT`.
    """
    recognises: Callable[[Callable[[int, int], bytes]], bool] | None = None
    """For a codec that shares a signature: a test of a file, given a function that reads a range of it.

    The codec comes first if the batch's first such file passes, so that the other need not be imported.
    """
    formats: tuple[Format, ...] = ()
    """By default there is one, which has the codec's name and title, and no encoder."""
    transcoder: str | None = None
    """A function that makes HTJ2K files of the codec's files; see `transcoding/api.py`."""
    suffixes: tuple[str, ...] = ()
    """The usual endings of file names. They never decide what a file is."""
    tiff_compressions: tuple[int, ...] = ()
    tiff_predictors: tuple[int, ...] = ()
    """The values of TIFF's Predictor tag, besides 1, that its decoder undoes. Any other is refused."""
    unpacks_samples: bool = False
    """Whether its decoder reads a `StreamSpec`'s options "packing" and "has_reversed_bits"."""
    uploads_early: bool = False
    """Whether its decoder reads a `StreamSpec`'s option "uploads", and waits there for each stream."""
    transfer_syntaxes: tuple[str, ...] = ()
    """The UIDs of DICOM transfer syntaxes."""
    has_floats: bool = False
    """Whether its samples may be floats. A container refuses floats for any other codec by name."""
    random_access: bool = False
    """Whether its decoder loads only those parts of a `SparseFile` that a region needs."""
    checks_whole_streams: bool = False
    """Whether its decoder reads a `StreamSpec`'s option "check_whole", and still saves work on a region."""

    @property
    def decodes_only_whole(self) -> bool:
        """Whether it is a `RasterDecoder`, which saves no work on a region and converts no YCbCr."""
        return not (self.random_access or self.checks_whole_streams)

    def __post_init__(self) -> None:
        if not all(0 < len(each) <= MAX_SIGNATURE_BYTES for each in self.signatures):
            raise ValueError(f"a signature of {self.name} must have 1 to {MAX_SIGNATURE_BYTES} bytes")
        object.__setattr__(self, "formats", self.formats or (Format(self.name, self.title),))


CODECS: tuple[Codec, ...] = (
    Codec(
        name="jpeg",
        title="JPEG",
        decoder=".codecs.jpeg.decoder:JpegDecoder",
        signatures=(JPEG_SIGNATURE,),
        formats=(
            Format(
                "jpeg",
                "JPEG",
                ".codecs.jpeg.encoder.batch:jpeg_encoder",
                max_bits=8,
                output_suffixes={".jpg": None, ".jpeg": None},
            ),
        ),
        transcoder=".transcoding.from_jpeg:transcode",
        suffixes=(".jpg", ".jpeg", ".jpe", ".jfif"),
        tiff_compressions=(7, 33007, 34892),
        transfer_syntaxes=tuple(f"1.2.840.10008.1.2.4.{n}" for n in (*range(50, 59), 70)),
        checks_whole_streams=True,
    ),
    Codec(
        name="jpeg2000",
        title="JPEG 2000",
        decoder=".codecs.jpeg2000.decoder:Jpeg2000Decoder",
        # The SOC marker is enough, so that the decoder can say that SIZ is missing.
        signatures=(CODESTREAM_SIGNATURE[:2], SIGNATURE_BOX),
        formats=(
            Format(
                "htj2k",
                "HTJ2K",
                ".codecs.jpeg2000.encoder.batch:ht_encoder",
                lossy_options={"step": 0.01},
                output_suffixes={".jph": "file", ".j2c": "raw", ".jhc": "raw", ".j2k": "raw"},
            ),
            Format(
                "j2k",
                "JPEG 2000 Part 1",
                ".codecs.jpeg2000.encoder.batch:part1_encoder",
                lossy_options={"step": 0.01},
                output_suffixes={".jp2": "file", ".j2k": "raw", ".j2c": "raw"},
            ),
        ),
        transcoder=".transcoding.from_part1:transcode",
        suffixes=(".jp2", ".jph", ".jpx", ".jpf", ".j2k", ".j2c", ".jpc", ".jhc"),
        tiff_compressions=(33003, 33004, 33005, 34712),
        transfer_syntaxes=tuple(f"1.2.840.10008.1.2.4.{n}" for n in (90, 91, 201, 202, 203)),
        random_access=True,
    ),
    Codec(
        name="jpegls",
        title="JPEG-LS",
        decoder=".codecs.jpegls.decoder:JpegLsDecoder",
        signatures=(JPEG_SIGNATURE,),
        recognises=looks_like_jpeg_ls,
        transcoder=".transcoding.from_jpegls:transcode",
        suffixes=(".jls",),
        transfer_syntaxes=("1.2.840.10008.1.2.4.80", "1.2.840.10008.1.2.4.81"),
    ),
    Codec(
        name="png",
        title="PNG",
        decoder=".codecs.png.decoder:PngDecoder",
        signatures=(PNG_SIGNATURE,),
        suffixes=(".png", ".apng"),
        tiff_compressions=(34933,),
    ),
    Codec("rle", "RLE", ".codecs.dicom_rle:RleDecoder", transfer_syntaxes=("1.2.840.10008.1.2.5",)),
    *(
        Codec(
            name,
            title,
            ".codecs.tiff.decoder:TileDecoder",
            tiff_compressions=compressions,
            tiff_predictors=(2, 3),
            unpacks_samples=True,
            uploads_early=True,
            has_floats=True,
        )
        for name, title, compressions in (
            ("uncompressed", "uncompressed TIFF", (1,)),
            ("lzw", "LZW", (5,)),
            ("zlib", "Deflate", (8, 32946)),
            ("zstd", "Zstd", (50000, 34926)),
            ("packbits", "PackBits", (32773,)),
        )
    ),
    *(
        Codec(name, title, ".codecs.tiff.fax:FaxDecoder", tiff_compressions=(number,), unpacks_samples=True)
        for name, title, number in (
            ("ccitt-rle", "CCITT RLE", 2),
            ("ccitt-group3", "CCITT Group 3", 3),
            ("ccitt-group4", "CCITT Group 4", 4),
        )
    ),
)

CONTAINERS: dict[FileType, Codec] = {
    FileType.DICOM: Codec("dicom", "DICOM", ".containers.dicom.decoder:DicomDecoder"),
    FileType.TIFF: Codec("tiff", "TIFF", ".containers.tiff_decoder:TiffDecoder"),
}
"""The containers whose files `decode` takes too. `sniff.py` recognises them among those of no codec."""


def formats() -> dict[str, Format]:
    """Return the formats of all codecs, by name."""
    return {each.name: each for codec in CODECS for each in codec.formats}


def encoders() -> dict[str, str]:
    """Return the encoder of each format that has one, in the order of the formats' names."""
    return _encoders(CODECS)


def codec_named(name: str) -> Codec:
    return _index(CODECS)["name", name]


def codec_for_format(name: str) -> Codec:
    return _index(CODECS)["format", name]


def codec_for_compression(compression: int) -> Codec | None:
    """Return the codec for a value of TIFF's Compression tag."""
    return _index(CODECS).get(("compression", compression))


def codec_for_transfer_syntax(uid: str) -> Codec | None:
    return _index(CODECS).get(("syntax", uid))


def codec_for_head(head: bytes) -> Codec | None:
    """Return the first codec whose signature these bytes start with."""
    return next((codec for codec in CODECS if head.startswith(codec.signatures)), None)


def list_titles(codecs: Sequence[Codec] = (), with_containers: bool = False) -> str:
    """Return titles for a message, such as "JPEG or JPEG 2000": by default, of the codecs with signatures."""
    listed = codecs or [codec for codec in CODECS if codec.signatures]
    *others, last = [each.title for each in (*listed, *(CONTAINERS.values() if with_containers else ()))]
    return f"{', '.join(others)} or {last}" if others else last


def starts_a_signature(data: bytes) -> bool:
    """Return whether a whole file could be one of some codec's that ends inside its signature."""
    return any(each.startswith(data) for codec in CODECS for each in codec.signatures)


def sequential_signatures() -> tuple[bytes, ...]:
    """Return the signatures of the codecs that read a whole file to decode any part of it."""
    return tuple(each for codec in CODECS if not codec.random_access for each in codec.signatures)


def classify(files: InputFiles, named: str | None) -> list[tuple[Codec, ib.Array | None]]:
    """Return each codec that matches some of the files, with their indices, or with None for all files.

    `named` is the codec that a container says the files have. Containers mislabel their streams, so that
    counts only for a codec without signatures, and for an empty batch.
    """
    if named and not (files.contents and codec_named(named).signatures):
        return [(codec_named(named), None)]
    matches = _match_signatures(files)
    for at, (codec, members) in enumerate(matches):
        if codec.recognises:
            read = functools.partial(files.read, 0 if members is None else int(members[0]))
            try:
                if codec.recognises(read):
                    matches.insert(0, matches.pop(at))
            except FileChangedError:  # Its decoder will report that.
                pass
    return matches


def _match_signatures(files: InputFiles) -> list[tuple[Codec, ib.Array | None]]:
    contents, (signed, masks, values, owners) = files.contents, _signature_table(CODECS)
    if 0 < len(contents) <= _FEW_FILES:
        heads = [bytes(each[:MAX_SIGNATURE_BYTES]) for each in contents]
        codecs = [[codec for codec in signed if head.startswith(codec.signatures)] for head in heads]
        if codecs.count(codecs[0]) == len(codecs):
            return [(codec, None) for codec in codecs[0]]
    words = files.heads(MAX_SIGNATURE_BYTES).reshape(-1).view(np.uint64)
    differences = (words[0::2] & masks[0]) ^ values[0] | (words[1::2] & masks[1]) ^ values[1]
    found = []
    for codec, matches in zip(signed, owners @ (differences == 0), strict=True):
        (members,) = matches.nonzero()
        if members.size:
            found.append((codec, None if members.size == matches.size else members))
    return found


@functools.cache
def _signature_table(codecs: tuple[Codec, ...]) -> tuple[list[Codec], ib.Array, ib.Array, ib.Array]:
    """Return the codecs that have signatures, and three arrays.

    Those are the masks and the values, indexed by (word, signature, 1), and a bool by (codec, signature).
    """
    signed = [codec for codec in codecs if codec.signatures]
    rows = list(dict.fromkeys(each for codec in codecs for each in codec.signatures))

    def as_words(strings: list[bytes]) -> ib.Array:
        return np.array(strings, f"S{MAX_SIGNATURE_BYTES}").view(np.uint64).reshape(-1, 2).T[:, :, None]

    owners = np.array([[each in codec.signatures for each in rows] for codec in signed])
    return signed, as_words([b"\xff" * len(each) for each in rows]), as_words(rows), owners


@functools.cache
def _encoders(codecs: tuple[Codec, ...]) -> dict[str, str]:
    return dict(
        sorted((each.name, each.encoder) for codec in codecs for each in codec.formats if each.encoder)
    )


@functools.cache
def _index(codecs: tuple[Codec, ...]) -> dict[tuple[str, Any], Codec]:
    index: dict[tuple[str, Any], Codec] = {}
    for codec in (*codecs, *CONTAINERS.values()):
        index["name", codec.name] = codec
        index |= {("format", each.name): codec for each in codec.formats}
        index |= {("compression", each): codec for each in codec.tiff_compressions}
        index |= {("syntax", each): codec for each in codec.transfer_syntaxes}
    return index
