"""Encodes image files as HTJ2K, JPEG 2000 or JPEG files."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.convert.bit_depth import count_channels, scale_depth
from inbounds.convert.metadata import jpeg, jpeg2000, side_files
from inbounds.convert.metadata.model import FormatError, Metadata, MetadataKind
from inbounds.convert.readers import SourceImage, read_image
from inbounds.convert.results import ConversionResult, write_outputs
from inbounds.fileio.batching import map_in_batches
from inbounds.fileio.errors import UsageError
from inbounds.fileio.output_paths import check_output_paths, make_output_folder


class _FileFormat(NamedTuple):
    """What the files of one codec and container can hold."""

    supported_kinds: Callable[[Metadata], set[MetadataKind]]
    embed: Callable[[bytes, SourceImage], bytes]
    min_bits: int = 1
    """Shallower samples are scaled up to this depth."""


_JPEG = _FileFormat(jpeg.supported_kinds, lambda file, image: jpeg.embed(file, image.metadata), min_bits=8)
_JP2 = _FileFormat(
    lambda metadata: jpeg2000.SUPPORTED,
    lambda file, image: jpeg2000.embed(file, image.metadata, count_channels(image.pixels)),
)
_WITHOUT_METADATA = _FileFormat(lambda metadata: set(), lambda file, image: file)
_FILE_FORMATS = {("jpeg", None): _JPEG, ("j2k", "file"): _JP2, ("htj2k", "file"): _JP2}
"""The formats that hold metadata, by the `format` and `container` arguments of `image.encode`."""


class _Encoder(NamedTuple):
    format: Any
    device: str
    options: dict[str, Any]
    pixels_only: bool

    @property
    def file_format(self) -> _FileFormat:
        return _FILE_FORMATS.get((self.format, self.options.get("container")), _WITHOUT_METADATA)


def encode_files(
    sources: Sequence[Path],
    output_paths: Sequence[Path],
    format: str,
    device: str,
    options: dict[str, Any],
    pixels_only: bool,
) -> Iterator[ConversionResult]:
    """Encode each source to its output path with these `image.encode` options, and yield the results."""
    encoder = _Encoder(format, device, options, pixels_only)
    try:
        ib.image.encode_batch(np.zeros((0, 1, 1), np.uint8), encoder.format, **options)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    check_output_paths(sources, output_paths)
    make_output_folder(output_paths[0].parent, sources)
    files = map_in_batches(sources, functools.partial(_read, encoder), functools.partial(_encode, encoder))
    return write_outputs(sources, output_paths, files, _write)


def _read(encoder: _Encoder, path: Path) -> tuple[tuple[SourceImage, str], int]:
    """Return an image with the metadata that its output will omit, and the memory that encoding takes."""
    (pixels, bits, metadata), file_format = read_image(path), encoder.file_format
    if metadata.is_cmyk and file_format is not _JP2:
        raise FormatError("CMYK can be written only to a JPH or JP2 file")
    if encoder.pixels_only:
        metadata, omitted = Metadata(extra_samples=metadata.extra_samples, is_cmyk=metadata.is_cmyk), ""
    else:
        metadata.dropped += side_files.left_behind(path)
        omitted = metadata.check_omissions(file_format.supported_kinds(metadata))
    if bits and bits < file_format.min_bits and pixels.dtype.kind != "i" and "bits" not in encoder.options:
        pixels = scale_depth(pixels, [bits] * count_channels(pixels), file_format.min_bits)
        bits = file_format.min_bits
    return (SourceImage(pixels, bits, metadata), omitted), 2 * pixels.nbytes


def _encode(encoder: _Encoder, items: list[tuple[SourceImage, str]]) -> list[tuple[bytes, str]]:
    files: list[bytes] = []
    for bits, images in itertools.groupby((image for image, _ in items), lambda image: image.bits):
        arrays = [ib.to_device(image.pixels, encoder.device) for image in images]
        files += ib.image.encode_batch(arrays, encoder.format, **{"bits": bits, **encoder.options})
    pairs = zip(files, items, strict=True)
    return [(encoder.file_format.embed(file, image), omitted) for file, (image, omitted) in pairs]


def _write(file: BinaryIO, encoded: tuple[bytes, str]) -> str:
    data, omitted = encoded
    file.write(data)
    return omitted
