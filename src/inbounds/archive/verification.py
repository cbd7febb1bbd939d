"""Verifies the outputs of image files: finds how their samples or metadata differ from their sources'."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

import inbounds as ib
from inbounds.archive.jobs import INCOMPLETE, Options
from inbounds.archive.samples import compare_decoded, mean_squared_errors
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.fileio.errors import describe_error
from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID
from inbounds.image.codecs.jpeg2000.jp2 import BoxHeader, codestream_extent, top_boxes_of
from inbounds.image.core.app_metadata import ICC
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.registry import codec_for_format
from inbounds.image.metadata import ImageInfo
from inbounds.image.pixels.cmyk import cmyk_polarity
from inbounds.image.transcoding import jpeg_metadata
from inbounds.image.transcoding.from_part1 import RECODED_COMMENT
from inbounds.image.transcoding.trailing_data import unless_padding

_METADATA_DIFFERS, _SAMPLES_DIFFER = "the metadata differs", "the samples differ"
_NEWER_UUIDS = jpeg_metadata.UNUSUAL_SEGMENTS_UUID, jpeg_metadata.TRAILING_DATA_UUID
"""The UUID boxes that version 0.1.0 did not write."""


def _describe_files(files: list[bytes]) -> Iterator[ImageInfo | DecodeError]:
    """Yield what each file's headers say, or its error."""
    batch = parse_headers(files, "cpu", DEFAULT_LIMITS, only_describe=True)
    for index in range(len(files)):
        try:
            yield batch.describe(index)
        except DecodeError as error:
            yield error


def find_differences(
    sources: list[bytes], outputs: list[bytes], options: Options, lossy_results: list[bytes] | None = None
) -> list[str | None]:
    """Return how each output differs from its source, or None if it does not.

    A lossy output must have the samples of its item of `lossy_results`, a fresh conversion of the source.
    """
    old, new = list(_describe_files(sources)), list(_describe_files(outputs))
    differences = list(map(_header_difference, old, new))
    alike = [index for index, difference in enumerate(differences) if difference is None]
    references = [(lossy_results or sources)[index] for index in alike]
    compared = compare_decoded(references, [outputs[index] for index in alike], options.device)
    for index, reference, is_equal in zip(alike, references, compared, strict=True):
        source, output, before, after = sources[index], outputs[index], old[index], new[index]
        assert isinstance(before, ImageInfo) and isinstance(after, ImageInfo)
        try:
            if isinstance(is_equal, DecodeError):
                is_equal = _have_same_components(reference, output, is_equal, options.device)
            differences[index] = (
                _metadata_difference(source, output, before, after) if is_equal else _SAMPLES_DIFFER
            )
        except DecodeError as error:
            differences[index] = describe_error(error)
    sound = [index for index in alike if differences[index] in (None, INCOMPLETE)]
    if lossy_results and sound:
        originals, quantised = ([each[index] for index in sound] for each in (sources, outputs))
        squared_errors = mean_squared_errors(originals, quantised, options.device)
        for index, squared_error in zip(sound, squared_errors, strict=True):
            if not _is_within_step(squared_error, cast(ImageInfo, old[index]).bits, options):
                differences[index] = f"{_SAMPLES_DIFFER} by more than the step allows"
    return differences


def _header_difference(old: ImageInfo | DecodeError, new: ImageInfo | DecodeError) -> str | None:
    if isinstance(old, DecodeError):
        return describe_error(old)
    if isinstance(new, DecodeError):
        return describe_error(new)
    if new.format != "htj2k":
        return "it is not HTJ2K"
    return None if old.components == new.components else _SAMPLES_DIFFER


def _metadata_difference(source: bytes, output: bytes, old: ImageInfo, new: ImageInfo) -> str | None:
    if old.colour_space and (old.photometric, old.has_alpha) != (new.photometric, new.has_alpha):
        return "the colour space differs"
    if cmyk_polarity(old) != cmyk_polarity(new):
        return "the inks differ"
    compare = _METADATA_COMPARISONS.get(codec_for_format(old.format).name, _common_metadata_difference)
    return compare(source, output, old, new)


def _have_same_components(source: bytes, output: bytes, error: DecodeError, device: str) -> bool:
    """Compare files that decode only to components, such as one with a component that has no samples.

    `error` is what decoding them to images gave. It is raised if it shows damage.
    """
    if error.kind != "unsupported":
        raise error
    if source == output:
        return True
    old, new = (
        [np.asarray(plane.numpy()) for plane in ib.image.decode_components(each, device)]
        for each in (source, output)
    )
    pairs = zip(old, new, strict=False)
    return len(old) == len(new) and all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)


def _is_within_step(mean_squared_error: float, bits: int, options: Options) -> bool:
    """Return whether a component's error is one that quantising by the step can cause.

    No coefficient is off by more than the step, and the wavelet nearly preserves energy. A factor of 2 allows
    for the "nearly", and adding 1 for rounding.
    """
    return bool(mean_squared_error <= (2 * (options.step or 0) * (1 << bits) + 1) ** 2)


def _common_metadata_difference(source: bytes, output: bytes, old: ImageInfo, new: ImageInfo) -> str | None:
    """Compare the metadata that every codec reports, for a codec that has no comparison of its own."""
    return None if (old.icc_profile, old.exif) == (new.icc_profile, new.exif) else _METADATA_DIFFERS


def _jpeg_metadata_difference(source: bytes, output: bytes, old: ImageInfo, new: ImageInfo) -> str | None:
    """Compare the output's boxes with those that the JPEG file's segments and trailing data call for."""
    uuid_boxes = jpeg_metadata.uuid_contents(old, source)
    newer = [each for each in uuid_boxes if each.startswith(_NEWER_UUIDS)]
    density = jpeg_metadata.density_box(old)[16:]  # The slice skips the headers of two nested boxes.
    older = [density] * bool(density) + [each for each in uuid_boxes if each not in newer]
    actual = [box.data for box in new.boxes if not box.data.startswith(UPSAMPLING_UUID)]
    has_profile = (new.icc_profile or None) == (old.icc_profile or None)
    if has_profile and actual == older + newer:
        return None
    lacks_newer_profile = new.icc_profile is None and any(ICC in each for each in newer)
    return INCOMPLETE if actual == older and (has_profile or lacks_newer_profile) else _METADATA_DIFFERS


class _Jpeg2000Metadata(NamedTuple):
    """Everything in a JPEG 2000 file that transcoding must leave as it is."""

    boxes_before: list[bytes]
    comments: list[bytes]
    after_box: bytes
    """The bytes after the codestream's box."""
    after_codestream: bytes
    """The bytes between the EOC marker and the end of the codestream's box."""


def _jpeg2000_metadata_difference(source: bytes, output: bytes, old: ImageInfo, new: ImageInfo) -> str | None:
    expected, actual = _read_jpeg2000_metadata(source), _read_jpeg2000_metadata(output)
    if actual == expected:
        return None
    return INCOMPLETE if actual == expected._replace(after_codestream=b"") else _METADATA_DIFFERS


def _read_jpeg2000_metadata(data: bytes) -> _Jpeg2000Metadata:
    extent = codestream_extent(data)
    boxes = [each for each in top_boxes_of(data[: extent.box]) if each.kind not in (b"ftyp", b"jp2h")]
    return _Jpeg2000Metadata(
        [_without_precedence(data, each) for each in boxes],
        sorted(each for each in extent.comments if each != RECODED_COMMENT),
        unless_padding(data[extent.box_end :]),
        unless_padding(data[extent.end : extent.box_end]),
    )


def _without_precedence(data: bytes, box: BoxHeader) -> bytes:
    """Return a box without colr's PREC byte. Transcoding sets that, since only JPH readers obey it."""
    if box.kind != b"colr":
        return data[box.start : box.end]
    return data[box.start : box.body + 1] + data[box.body + 2 : box.end]


_METADATA_COMPARISONS = {
    "jpeg": _jpeg_metadata_difference,
    "jpegls": _jpeg_metadata_difference,
    "jpeg2000": _jpeg2000_metadata_difference,
}
"""How an output's metadata is compared with its source's, by the name of the source's codec."""
