"""Transcodes JPEG to HTJ2K by decoding the component planes, which stay on the device, and encoding them."""

import functools

import numpy as np

import inbounds as ib
from inbounds.batching.scheduler import ChunkTask
from inbounds.image.codecs.jpeg.chunk import JpegChunk
from inbounds.image.codecs.jpeg.decoder import JpegDecoder
from inbounds.image.codecs.jpeg.descriptors import Section
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.app_segments import JpegColorSpace
from inbounds.image.codecs.jpeg.standard import Process
from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID, Upsampling
from inbounds.image.codecs.jpeg2000.encoder.metadata_boxes import profile_box
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.template import GREY, SRGB, ImageHeader, color_space_box
from inbounds.image.codecs.jpeg2000.jp2 import box
from inbounds.image.transcoding.jpeg_metadata import density_box, may_have_metadata, metadata_boxes
from inbounds.image.transcoding.reencoding import Reencoder

_ENUMERATED_SPACES = {
    JpegColorSpace.RGB: SRGB,
    JpegColorSpace.YCBCR: 18,
    JpegColorSpace.CMYK: 12,
    JpegColorSpace.YCCK: 13,
}
_CONVERTED = (JpegColorSpace.YCBCR, JpegColorSpace.YCCK)


def transcode(
    decoder: JpegDecoder, members: ib.Array, options: Jpeg2000EncodeOptions, files: list[bytes]
) -> None:
    reencoder = Reencoder(decoder, options, files)
    image_bytes = decoder.section_sizes[:, Section.PIXEL_BYTES]
    reencoder.run(members, image_bytes, functools.partial(_transcode_chunk, decoder, reencoder))


def _transcode_chunk(decoder: JpegDecoder, reencoder: Reencoder, members: ib.Array) -> ChunkTask:
    job, chunk = decoder.job, decoder.plan(members)
    assert isinstance(chunk, JpegChunk)
    planes, starts = chunk.launch()
    subsampling = _subsampling(chunk.planes(), members)
    is_integral = subsampling.min(axis=(1, 2)) > 0
    has_metadata = may_have_metadata(job.contents_of(members), chunk.tables.scans, chunk.scan_ends)
    headers = _image_headers(
        decoder, members[is_integral], subsampling[is_integral], has_metadata[is_integral]
    )
    yield from reencoder.encode(members[is_integral], headers, planes, starts[is_integral], planar=True)
    yield None
    chunk.collect()
    job.error_codes[members[~is_integral]] = JpegError.FRACTIONAL_SAMPLING


def _subsampling(planes: ib.Array, members: ib.Array) -> ib.Array:
    """Return the subsampling (across, down) by file and component.

    It is 0 where it is a fraction, and 1 for a component that a file does not have.
    """
    table = np.ones((len(members), planes["component"].max() + 1, 2), np.int64)
    table[members.searchsorted(planes["file"]), planes["component"]] = np.stack(
        [planes["dx"], planes["dy"]], 1
    )
    return table


def _image_headers(
    decoder: JpegDecoder, members: ib.Array, subsampling: ib.Array, has_metadata: ib.Array
) -> list[ImageHeader]:
    header_infos = decoder.header_infos[members]
    frames, app_segments = header_infos["frame"], header_infos["app_segments"]
    columns = (
        *(frames[name] for name in ("height", "width", "components", "precision")),
        frames["marker"] & 3 == Process.LOSSLESS,
        header_infos["color_space"],
    )
    rows = np.column_stack([*columns, subsampling.reshape(len(members), 2 * subsampling.shape[1])]).tolist()
    headers = [_plain_header(*row) for row in rows]
    for index in (app_segments["has_metadata"] | has_metadata).nonzero()[0].tolist():
        info, header = decoder.describe(members[index]), headers[index]
        is_converted = header_infos["color_space"][index] in _CONVERTED
        profile = profile_box(info.icc_profile, len(header.subsampling)) if info.icc_profile else b""
        # Readers go by the first colour box. A profile describes the colours after their conversion.
        color_boxes = header.color_boxes + profile if is_converted else profile + header.color_boxes
        headers[index] = header._replace(
            color_boxes=color_boxes + density_box(info),
            other_boxes=header.other_boxes
            + metadata_boxes(info, bytes(decoder.job.files.contents[members[index]])),
        )
    return headers


@functools.lru_cache(maxsize=64)
def _plain_header(
    height: int, width: int, components: int, bits: int, is_lossless: bool, space: JpegColorSpace, *steps: int
) -> ImageHeader:
    subsampling = tuple(zip(steps[0::2], steps[1::2], strict=True))[:components]
    color_boxes, upsampling = color_space_box(_ENUMERATED_SPACES.get(space, GREY)), b""
    # JPEG interpolates chroma unless it is lossless. JPEG 2000 does so only where it converts to RGB, so a
    # box must record any other case.
    if 2 in steps and is_lossless == (space in _CONVERTED):
        method = Upsampling.REPLICATED if is_lossless else Upsampling.INTERPOLATED
        upsampling = box(b"uuid", UPSAMPLING_UUID + bytes([method]))
    elif space == JpegColorSpace.CMYK:  # The box also shows that the samples have a JPEG file's polarity.
        upsampling = box(b"uuid", UPSAMPLING_UUID + bytes([Upsampling.USUAL]))
    return ImageHeader(height, width, subsampling, bits, False, False, color_boxes, upsampling)
