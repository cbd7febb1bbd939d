"""Decodes JPEG and JPEG 2000 files to PNG, TIFF or NumPy files."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.convert.metadata import by_codec
from inbounds.convert.metadata.model import Metadata, MetadataKind
from inbounds.convert.results import ConversionResult, write_outputs
from inbounds.convert.writers import DecodedImage, OutputFormat, write_image
from inbounds.fileio.batching import map_in_batches
from inbounds.fileio.inputs import read_input
from inbounds.fileio.output_paths import check_output_paths, make_output_folder
from inbounds.image.core.sniff import FileType, file_type_at
from inbounds.image.io.source import MemorySource, PathSource
from inbounds.image.pixels.cmyk import CmykPolarity, cmyk_polarity

_READ_IN_PART = FileType.JP2, FileType.CODESTREAM
_KEPT_IN_REGIONS = {
    MetadataKind.PROFILE,
    MetadataKind.ORIENTATION,
    MetadataKind.PREMULTIPLIED,
    MetadataKind.DENSITY,
    MetadataKind.COMMENTS,
}
"""Other metadata may hold a thumbnail of what a region leaves out, or coordinates that no longer fit."""


class Selection(NamedTuple):
    """The part of each image that is wanted. The fields are arguments of `image.decode_batch`."""

    reduce: int = 0
    regions: tuple[int, ...] | None = None
    layers: int | None = None


class _Input(NamedTuple):
    data: bytes | Path
    inks: CmykPolarity
    depths: tuple[int, ...]
    metadata: Metadata


def decode_files(
    sources: Sequence[Path],
    output_paths: Sequence[Path],
    format: OutputFormat,
    device: str,
    selection: Selection,
    pixels_only: bool,
) -> Iterator[ConversionResult]:
    """Decode each source to its output path, and yield the results in order."""
    check_output_paths(sources, output_paths)
    make_output_folder(output_paths[0].parent, sources)
    read, decode = functools.partial(_read, selection), functools.partial(_decode, device, selection)
    write = functools.partial(write_image, format=format, pixels_only=pixels_only)
    return write_outputs(sources, output_paths, map_in_batches(sources, read, decode), write)


def _read(selection: Selection, path: Path) -> tuple[_Input, int]:
    """Return a file, and the memory that its bytes and its pixels take. A tiny file can hold a vast image.

    If only a part of a JPEG 2000 image is wanted, the decoder gets the path, and reads what it needs.
    """
    is_sparse = selection != Selection() and path.is_file() and file_type_at(path) in _READ_IN_PART
    data = path if is_sparse else read_input(path)
    info = ib.image.info(data)
    with (MemorySource(data) if isinstance(data, bytes) else PathSource(path)).opened() as source:
        metadata, depths = by_codec.read(source, info), by_codec.channel_depths(source, info)
        samples = info.width * info.height * info.channels >> 2 * selection.reduce
        memory = source.size + samples * -(-info.bits // 8)
    return _Input(data, cmyk_polarity(info), depths, _adapt_metadata(metadata, selection)), memory


def _adapt_metadata(metadata: Metadata, selection: Selection) -> Metadata:
    """Make the metadata of the whole image true of the selected part."""
    if density := metadata.density:
        scale = 0.5**selection.reduce if density.is_per_inch else 1
        metadata.density = density._replace(x=density.x * scale, y=density.y * scale)
    if selection.regions:
        metadata.dropped += [kind.value for kind in metadata.kinds() if kind not in _KEPT_IN_REGIONS]
        metadata.exif, metadata.xmp = metadata.exif_for(_KEPT_IN_REGIONS), b""
        metadata.segments, metadata.xml, metadata.boxes = [], [], []
    if (selection.regions or selection.reduce) and metadata.geotiff_tags:
        metadata.dropped.append(MetadataKind.GEOREFERENCING.value)
        metadata.geotiff_tags = []
    return metadata


def _decode(device: str, selection: Selection, files: list[_Input]) -> list[DecodedImage | Exception]:
    images = ib.image.decode_batch([file.data for file in files], device, "return", **selection._asdict())
    return [
        image if isinstance(image, Exception) else DecodedImage(np.asarray(image.numpy()), *file[1:])
        for file, image in zip(files, images, strict=True)
    ]
