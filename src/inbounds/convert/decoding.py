"""Decodes image files to PNG, TIFF or NumPy files."""

import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.convert.metadata import by_codec, side_files
from inbounds.convert.metadata import png as png_metadata
from inbounds.convert.metadata.model import GDAL_KINDS, FormatError, Metadata, MetadataKind
from inbounds.convert.results import ConversionResult, write_outputs
from inbounds.convert.writers import DecodedImage, OutputFormat, write_image
from inbounds.fileio.batching import map_in_batches
from inbounds.fileio.inputs import Location, open_urls, read_input
from inbounds.fileio.output_paths import check_output_paths, make_output_folder
from inbounds.image.core.sniff import HEAD_SIZE, FileType, file_type, file_type_at
from inbounds.image.io.source import ByteSource, MemorySource, PathSource
from inbounds.image.io.urls import Url
from inbounds.image.metadata import ImageInfo
from inbounds.image.pixels.cmyk import cmyk_polarity

_READ_IN_PART = FileType.JP2, FileType.CODESTREAM, FileType.DICOM, FileType.TIFF
_CONTAINERS = "dicom", "tiff"
_INDICES = "its palette indices"
_KEPT_IN_REGIONS = {
    MetadataKind.PROFILE,
    MetadataKind.ORIENTATION,
    MetadataKind.PREMULTIPLIED,
    MetadataKind.MIN_IS_WHITE,
    MetadataKind.DENSITY,
    MetadataKind.COMMENTS,
    *GDAL_KINDS,
}
"""Other metadata may hold a thumbnail of what a region leaves out, or coordinates that no longer fit."""


class Values(enum.StrEnum):
    """The values to write of a DICOM, TIFF or PNG file."""

    DECODED = "decoded"
    STORED = "stored"
    RESCALED = "rescaled"
    DISPLAY = "display"


class Selection(NamedTuple):
    """The part of each image that is wanted. The fields are arguments of `image.decode_batch`."""

    reduce: int = 0
    regions: tuple[int, ...] | None = None
    layers: int | None = None
    frame: int | None = None
    stored: bool = False
    rescale: bool = False
    display: bool = False

    @property
    def is_whole(self) -> bool:
        return not (self.reduce or self.regions or self.layers) and self.frame is None


class _Input(NamedTuple):
    data: Any
    """The file's bytes, or else its path or its source."""
    info: ImageInfo
    depths: tuple[int, ...] | None
    """The depth of each channel, or None if the pixels use all the bits of their type."""
    metadata: Metadata
    is_quantised: bool
    """If true, the decoder's values from 0 to 1 become samples of 8 bits."""


def decode_files(
    sources: Sequence[Location],
    output_paths: Sequence[Path],
    format: OutputFormat,
    device: str,
    selection: Selection,
    pixels_only: bool,
) -> Iterator[ConversionResult]:
    """Decode each source to its output path, and yield the results in order."""
    check_output_paths(sources, output_paths)
    make_output_folder(output_paths[0].parent, sources)
    read = functools.partial(_read, selection, format, open_urls(sources, selection.is_whole))
    decode = functools.partial(_decode, device, selection)
    write = functools.partial(write_image, format=format, pixels_only=pixels_only)
    return write_outputs(sources, output_paths, map_in_batches(sources, read, decode), write)


def _read(
    selection: Selection, format: OutputFormat, source_of: Callable[[Url], ByteSource], path: Location
) -> tuple[_Input, int]:
    """Return a file, and the memory that its bytes and its pixels take. A tiny file can hold a vast image.

    If only a part of an image is wanted and its format allows it, the decoder gets the path, and reads what
    it needs.
    """
    data, whole = (
        _open_url(source_of(path), selection) if isinstance(path, Url) else _open_path(path, selection)
    )
    info = ib.image.info(data, frame=selection.frame)
    with whole.opened() as source:
        metadata = by_codec.read(source, info, selection.frame or 0)
        depths, size = by_codec.channel_depths(source, info), source.size
    if isinstance(path, Path):
        metadata.dropped += side_files.left_behind(path)
    gives_floats = info.format == "dicom" and (selection.display or selection.rescale)
    is_quantised = gives_floats and selection.display and format is OutputFormat.PNG
    is_container = info.format in _CONTAINERS
    if is_container:
        _note_values(metadata, info, selection, is_quantised)
    elif info.format == "png":
        _note_png_selection(metadata, info, selection)
        depths = tuple(each.bits for each in info.components) if selection.stored else depths
    if has_indices := is_container and info.has_palette and selection.stored:
        depths = depths[:1]
    is_full = is_quantised or (is_container and info.has_palette and not has_indices)
    samples = info.width * info.height * info.channels >> 2 * selection.reduce
    memory = size + samples * (-(-info.bits // 8) + 4 * gives_floats)
    metadata = _adapt_metadata(metadata, selection)
    return _Input(data, info, None if is_full else depths, metadata, is_quantised), memory


def _open_path(path: Path, selection: Selection) -> tuple[Any, ByteSource]:
    if not selection.is_whole and path.is_file() and file_type_at(path) in _READ_IN_PART:
        return path, PathSource(path)
    return (data := read_input(path)), MemorySource(data)


def _open_url(source: ByteSource, selection: Selection) -> tuple[Any, ByteSource]:
    if not selection.is_whole and file_type(source.read(0, HEAD_SIZE)) in _READ_IN_PART:
        return source, source
    return (data := bytes(source.read_ranges(np.array([0]), np.array([source.size]))[0])), MemorySource(data)


def _note_values(metadata: Metadata, info: ImageInfo, selection: Selection, is_quantised: bool) -> None:
    """Record how a container's values must be shown, or that they are not the stored ones."""
    is_dicom = info.format == "dicom"
    if selection.stored and info.has_palette:
        _note_palette(metadata)
    elif selection.stored or (is_dicom and selection.rescale and not info.has_palette):
        metadata.min_is_white = info.min_is_white
    elif info.has_palette:
        metadata.dropped.append(_INDICES)
    elif info.min_is_white or (is_quantised and (info.channels, info.bits) != (3, 8)):
        metadata.dropped.append("its stored values")


def _note_png_selection(metadata: Metadata, info: ImageInfo, selection: Selection) -> None:
    """Record what the choice of a frame or of the stored values leaves out."""
    if selection.frame is not None and png_metadata.FURTHER_FRAMES in metadata.further_images:
        metadata.further_images.remove(png_metadata.FURTHER_FRAMES)
        metadata.dropped.append(png_metadata.FURTHER_FRAMES)
    if selection.stored and info.has_palette:
        _note_palette(metadata)
    elif selection.stored and info.channels > len(info.components):
        metadata.color_encodings.append("its transparent colour")
    elif info.has_palette:
        metadata.dropped.append(_INDICES)


def _note_palette(metadata: Metadata) -> None:
    """Record that the samples are a palette's indices."""
    metadata.color_encodings.append("its palette")
    metadata.profile = b""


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
    return [_as_result(file, image, selection) for file, image in zip(files, images, strict=True)]


def _as_result(file: _Input, image: Any, selection: Selection) -> DecodedImage | Exception:
    if isinstance(image, ib.image.DecodeError):
        needs_frame = file.info.format in _CONTAINERS and file.info.frames > 1 and selection.frame is None
        if image.kind == "request" and needs_frame:
            return FormatError(f"it has {file.info.frames:,} frames: choose one with --frame")
        return image
    pixels = np.asarray(image.numpy())
    pixels = (pixels * 255).round().astype(np.uint8) if file.is_quantised else pixels
    depths = file.depths or (8 * pixels.itemsize,) * file.info.channels
    return DecodedImage(pixels, cmyk_polarity(file.info), depths, file.metadata)
