"""Says how an HTJ2K file differs from the JPEG or JPEG 2000 file that it should hold."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.archive.jobs import Options, SourceFile
from inbounds.fileio.errors import describe_error
from inbounds.image.codecs.jpeg.headers.app_segments import ICC
from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID
from inbounds.image.codecs.jpeg2000.jp2 import codestream_extent, top_boxes_of
from inbounds.image.core.sniff import FileType
from inbounds.image.metadata import ImageInfo
from inbounds.image.pixels.cmyk import cmyk_polarity
from inbounds.image.transcoding import jpeg_metadata
from inbounds.image.transcoding.from_part1 import RECODED_COMMENT
from inbounds.image.transcoding.trailing_data import unless_padding

INCOMPLETE = "it lacks the source's trailing data or unusual segments"
"""The output is the source's in all else. The first release left these out."""

_OTHER_METADATA = "the metadata differs"


def find_difference(
    file: SourceFile, output: bytes, options: Options, result: bytes | None = None
) -> str | None:
    """Return how an output differs from its source, or None if it does not.

    A lossy output must have the samples of `result`, a fresh conversion of the source.
    """
    try:
        if file.type is FileType.DICOM:
            from inbounds.archive.dicom import comparison

            return comparison.find_difference(file.data, output, options.device)
        return _image_difference(
            file.data, output, options.device, result if file.is_lossy(options) else None
        )
    except ib.image.DecodeError as error:
        return describe_error(error)


def _image_difference(source: bytes, output: bytes, device: str, pixels_of: bytes | None) -> str | None:
    """Gives None if there is none. A lossy output is held to the samples of the file `pixels_of` instead."""
    wanted, found = ib.image.info(source), ib.image.info(output)
    if found.format != "htj2k":
        return "it is not HTJ2K"
    if not _have_same_samples(pixels_of or source, output, device) or wanted.components != found.components:
        return "the samples differ"
    if (wanted.photometric, wanted.has_alpha) != (found.photometric, found.has_alpha) and wanted.colour_space:
        return "the colour space differs"
    if cmyk_polarity(wanted) != cmyk_polarity(found):
        return "the inks differ"
    if wanted.format == "jpeg":
        return _from_jpeg(source, wanted, found)
    return _from_jpeg_2000(source, output)


def _have_same_samples(source: bytes, output: bytes, device: str) -> bool:
    files = [source] if source == output else [source, output]
    images: list[Any]
    try:
        images = [[each] for each in ib.image.decode_batch(files, device)]
    except ib.image.DecodeError as error:
        if error.kind != "unsupported":
            raise
        if source == output:
            return True
        # Some files have components but no picture, such as one with a component that has no samples.
        images = [ib.image.decode_components(each, device) for each in files]
    wanted, got = ([np.asarray(plane.numpy()) for plane in images[side]] for side in (0, -1))
    pairs = zip(wanted, got, strict=False)
    return len(wanted) == len(got) and all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)


def _from_jpeg(source: bytes, wanted: ImageInfo, found: ImageInfo) -> str | None:
    contents = jpeg_metadata.uuid_contents(wanted, source)
    added = [
        c
        for c in contents
        if c.startswith((jpeg_metadata.UNUSUAL_SEGMENTS_UUID, jpeg_metadata.TRAILING_DATA_UUID))
    ]
    density = jpeg_metadata.density_box(wanted)[16:]  # It is one box inside another.
    usual = [density] * bool(density) + [each for each in contents if each not in added]
    kept = [box.data for box in found.boxes if not box.data.startswith(UPSAMPLING_UUID)]
    has_profile = (found.icc_profile or None) == (wanted.icc_profile or None)
    if has_profile and kept == usual + added:
        return None
    lacks_added_profile = found.icc_profile is None and any(ICC in each for each in added)
    return INCOMPLETE if kept == usual and (has_profile or lacks_added_profile) else _OTHER_METADATA


def _from_jpeg_2000(source: bytes, output: bytes) -> str | None:
    (*wanted, wanted_tail), (*found, found_tail) = map(_around_codestream, (source, output))
    if wanted != found or found_tail not in (wanted_tail, b""):
        return _OTHER_METADATA
    return None if found_tail == wanted_tail else INCOMPLETE


def _around_codestream(data: bytes) -> tuple[object, ...]:
    """The boxes before it, its comments, what follows its box, and last what follows it inside the box."""
    extent = codestream_extent(data)
    boxes = top_boxes_of(data[: extent.box])
    before = [data[start:end] for kind, start, _, end in boxes if kind not in (b"ftyp", b"jp2h")]
    after, tail = data[extent.box_end :], data[extent.end : extent.box_end]
    return (
        before,
        sorted(each for each in extent.comments if each != RECODED_COMMENT),
        unless_padding(after),
        unless_padding(tail),
    )
