"""Makes HTJ2K files of the component planes of JPEG files, which stay on the device in between."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.chunk import JpegChunk
from inbounds.image.codecs.jpeg.decoder import JpegDecoder
from inbounds.image.codecs.jpeg.descriptors import Section
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.app_segments import JpegColorSpace
from inbounds.image.codecs.jpeg.standard import Process
from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID, Upsampling
from inbounds.image.codecs.jpeg2000.encoder.job import Jpeg2000EncodeJob, split_evenly
from inbounds.image.codecs.jpeg2000.encoder.metadata_boxes import profile_box
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.template import GREY, SRGB, ImageHeader, box, color_space_box
from inbounds.image.codecs.jpeg2000.launch_config import config_for
from inbounds.image.core.turns import ChunkTask
from inbounds.image.transcoding.jpeg_metadata import density_box, may_have_metadata, metadata_boxes

_SPACES = {
    JpegColorSpace.RGB: SRGB,
    JpegColorSpace.YCBCR: 18,
    JpegColorSpace.CMYK: 12,
    JpegColorSpace.YCCK: 13,
}
_CONVERTED = (JpegColorSpace.YCBCR, JpegColorSpace.YCCK)
_ENCODER_BYTES = 8  # Of scratch memory, for a byte of the planes.


def transcode_jpegs(
    decoder: JpegDecoder, members: ib.Array, options: Jpeg2000EncodeOptions, files: list[bytes]
) -> Iterator[ChunkTask]:
    """The errands that put each of these files in its place in `files`, or note its problem."""
    last: list[Any] = []
    encoding = (
        _ENCODER_BYTES
        * decoder.section_sizes[:, Section.PIXEL_BYTES]
        / config_for(decoder.job.device).encoder_scratch
    )
    shares = np.maximum(decoder.chunk_cost(False), encoding)
    for some in split_evenly(members, decoder.header_infos["variants"], shares):
        yield _transcode_chunk(decoder, some, options, files, last)


def _transcode_chunk(
    decoder: JpegDecoder,
    members: ib.Array,
    options: Jpeg2000EncodeOptions,
    files: list[bytes],
    last: list[Any],
) -> ChunkTask:
    job, chunk = decoder.job, decoder.plan(members)
    assert isinstance(chunk, JpegChunk)
    planes, starts = chunk.launch()
    subsampling = _subsampling(chunk.planes(), members)
    is_whole = subsampling.min(axis=(1, 2)) > 0
    has_more = may_have_metadata(job.contents_of(members), chunk.tables.scans, chunk.scan_ends)
    pictures = _pictures(decoder, members[is_whole], subsampling[is_whole], has_more[is_whole])
    steps = [options.step] * len(pictures)
    encode_job = Jpeg2000EncodeJob(
        options, pictures, steps, job.device, files, members[is_whole], planar=True, last=last
    )
    for part in encode_job.chunks():
        own = starts[is_whole][part]
        samples = planes[int(own[0]) :].view(np.uint16 if pictures[part[0]].bits > 8 else np.uint8)
        yield from encode_job.encode(part, encode_job.chunk_layout(part, own - own[0]), samples)
    yield None
    chunk.collect()
    job.error_codes[members[~is_whole]] = JpegError.FRACTIONAL_SAMPLING
    job.error_codes[members[is_whole][encode_job.error_codes != 0]] = encode_job.error_codes[
        encode_job.error_codes != 0
    ]


def _subsampling(planes: ib.Array, members: ib.Array) -> ib.Array:
    """By file and component, across and down. It is 1 for a component that a file does not have."""
    table = np.ones((len(members), planes["component"].max() + 1, 2), np.int64)
    table[members.searchsorted(planes["file"]), planes["component"]] = np.stack(
        [planes["dx"], planes["dy"]], 1
    )
    return table


def _pictures(
    decoder: JpegDecoder, members: ib.Array, subsampling: ib.Array, has_more: ib.Array
) -> list[ImageHeader]:
    header_infos = decoder.header_infos[members]
    frames, app_segments = header_infos["frame"], header_infos["app_segments"]
    columns = (
        *(frames[name] for name in ("height", "width", "components", "precision")),
        frames["marker"] & 3 == Process.LOSSLESS,
        header_infos["color_space"],
    )
    rows = np.column_stack([*columns, subsampling.reshape(len(members), 2 * subsampling.shape[1])]).tolist()
    pictures = [_plain_picture(*row) for row in rows]
    for index in (app_segments["has_metadata"] | has_more).nonzero()[0].tolist():
        found, picture = decoder.describe(members[index]), pictures[index]
        is_converted = header_infos["color_space"][index] in _CONVERTED
        profile = profile_box(found.icc_profile, len(picture.subsampling)) if found.icc_profile else b""
        # Readers go by the first colour box. A profile is that of the colours after their conversion.
        colours = picture.color_boxes + profile if is_converted else profile + picture.color_boxes
        pictures[index] = picture._replace(
            color_boxes=colours + density_box(found),
            other_boxes=picture.other_boxes
            + metadata_boxes(found, bytes(decoder.job.files.contents[members[index]])),
        )
    return pictures


@functools.lru_cache(maxsize=64)
def _plain_picture(
    height: int, width: int, components: int, bits: int, is_lossless: bool, space: JpegColorSpace, *steps: int
) -> ImageHeader:
    subsampling = tuple(zip(steps[0::2], steps[1::2], strict=True))[:components]
    colours, upsampling = color_space_box(_SPACES.get(space, GREY)), b""
    # JPEG interpolates unless it is lossless, and JPEG 2000 by itself only what it converts.
    if 2 in steps and is_lossless == (space in _CONVERTED):
        way = Upsampling.REPLICATED if is_lossless else Upsampling.INTERPOLATED
        upsampling = box(b"uuid", UPSAMPLING_UUID + bytes([way]))
    elif space == JpegColorSpace.CMYK:  # The box also shows that the samples have a JPEG file's polarity.
        upsampling = box(b"uuid", UPSAMPLING_UUID + bytes([Upsampling.USUAL]))
    return ImageHeader(height, width, subsampling, bits, False, False, colours, upsampling)
