"""Transcodes lossless JPEG-LS to HTJ2K. Its metadata goes into the same boxes as that of JPEG."""

import functools

import inbounds as ib
from inbounds.batching.error_codes import ErrorCode
from inbounds.batching.scheduler import ChunkTask
from inbounds.image.codecs.jpeg2000.encoder.metadata_boxes import profile_box
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.template import (
    GREY,
    SRGB,
    ImageHeader,
    color_space_box,
    default_color_boxes,
)
from inbounds.image.codecs.jpegls.decoder import JpegLsDecoder
from inbounds.image.codecs.raster import HostChunk
from inbounds.image.metadata import ImageInfo
from inbounds.image.transcoding.jpeg_metadata import density_box, metadata_boxes
from inbounds.image.transcoding.reencoding import Reencoder

_ENUMERATED_SPACES = {"grey": GREY, "RGB": SRGB, "CMYK": 12}


class JpegLsTranscodeError(ErrorCode):
    NEAR_LOSSLESS = "unsupported", "near-lossless JPEG-LS, which would grow or lose more in HTJ2K"
    COLOR_SPACE = "unsupported", "JPEG-LS in a colour space other than grey, RGB or CMYK is not transcoded"


def transcode(
    decoder: JpegLsDecoder, members: ib.Array, options: Jpeg2000EncodeOptions, files: list[bytes]
) -> None:
    is_lossy = decoder.details["near"][members] > 0
    decoder.job.error_codes[members[is_lossy]] = JpegLsTranscodeError.NEAR_LOSSLESS
    reencoder = Reencoder(decoder, options, files)
    image_bytes = decoder.section_sizes[:, -1]
    reencoder.run(members[~is_lossy], image_bytes, functools.partial(_transcode_chunk, reencoder))


def _transcode_chunk(reencoder: Reencoder, members: ib.Array) -> ChunkTask:
    decoder, job, headers = reencoder.decoder, reencoder.decoder.job, []
    chunk = decoder.plan(members)
    assert isinstance(chunk, HostChunk)
    pixels, starts = chunk.launch_whole()
    yield None  # A damaged file's pixels may hold values beyond its depth, so the encoder must not get them.
    chunk.collect()
    for index in members[job.error_codes[members] == 0].tolist():
        info = decoder.describe(index)
        if info.colour_space and info.photometric not in _ENUMERATED_SPACES:
            job.error_codes[index] = JpegLsTranscodeError.COLOR_SPACE
        else:
            headers.append(_image_header(info, bytes(job.files.contents[index])))
    is_sound = job.error_codes[members] == 0
    yield from reencoder.encode(members[is_sound], headers, pixels, starts[is_sound], planar=False)
    yield None


def _image_header(info: ImageInfo, data: bytes) -> ImageHeader:
    profile = profile_box(info.icc_profile, info.channels) if info.icc_profile else b""
    space = _ENUMERATED_SPACES.get(info.photometric, GREY)
    declared = default_color_boxes(info.channels) if info.has_alpha else color_space_box(space)
    color_boxes = profile + declared + density_box(info)
    subsampling, has_mct = ((1, 1),) * info.channels, info.photometric == "RGB"
    return ImageHeader(
        info.height,
        info.width,
        subsampling,
        info.bits,
        False,
        has_mct,
        color_boxes,
        metadata_boxes(info, data),
    )
