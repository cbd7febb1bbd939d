"""The JPEG 2000 encoder's entry point: encodes a group of images as HTJ2K or Part 1."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import split_into_chunks
from inbounds.batching.scheduler import ChunkTask, run_tasks
from inbounds.image.codecs.jpeg2000 import limits
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.encoder import rate_control
from inbounds.image.codecs.jpeg2000.encoder.job import Jpeg2000EncodeJob
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions, as_jpeg2000_options
from inbounds.image.codecs.jpeg2000.encoder.template import ImageHeader, default_color_boxes
from inbounds.image.core.encoder_input import ImageGroup, PackedImages

_TRIAL_SAMPLES = 1 << 27  # The steps of images with this many samples in all are searched together.


def ht_encoder(options: dict[str, Any]) -> Callable[[ImageGroup], list[bytes]]:
    """Check the options of the format "htj2k", and return the function that encodes with them."""
    return functools.partial(encode_images, as_jpeg2000_options(options, is_ht=True))


def part1_encoder(options: dict[str, Any]) -> Callable[[ImageGroup], list[bytes]]:
    """Check the options of the format "j2k", and return the function that encodes with them."""
    return functools.partial(encode_images, as_jpeg2000_options(options, is_ht=False))


def encode_images(options: Jpeg2000EncodeOptions, group: ImageGroup) -> list[bytes]:
    _check(options, group)
    members = np.arange(len(group.indices))
    if not (options.is_ht and options.has_target):
        step = rate_control.step_for_truncation(options, group.bits) if options.has_target else options.step
        return _encode(options, group, members, [step] * len(members))
    files: list[bytes] = []
    for some in split_into_chunks(
        members, np.zeros_like(members), group.shapes.prod(axis=1) / _TRIAL_SAMPLES
    ):
        files += rate_control.search_steps(options, group, some, functools.partial(_encode, options, group))
    return files


def _check(options: Jpeg2000EncodeOptions, group: ImageGroup) -> None:
    height, width, channels = group.shapes.T
    tiles = -(-group.shapes[:, :2] // (options.tile or group.shapes[:, :2]))
    for is_wrong, cause in (
        (channels > limits.MAX_COMPONENTS, f"JPEG 2000 holds at most {limits.MAX_COMPONENTS:,} channels"),
        (
            np.maximum(height, width * channels) > limits.MAX_SIDE,
            "a row or a column has at most 2^29 samples",
        ),
        (tiles.prod(axis=1) > limits.MAX_TILES, f"JPEG 2000 holds at most {limits.MAX_TILES:,} tiles"),
        ((channels < 3) & bool(options.colour_transform), "the colour transform needs three channels"),
    ):
        if is_wrong.any():
            member = int(is_wrong.argmax())
            raise group.error(member, f"{cause}, and its shape is {tuple(group.shapes[member].tolist())}")


@functools.lru_cache(maxsize=64)
def _image_header(
    height: int, width: int, channels: int, bits: int, signed: bool, transforms: bool | None
) -> ImageHeader:
    has_mct = channels >= 3 and transforms is not False
    return ImageHeader(
        height, width, ((1, 1),) * channels, bits, signed, has_mct, default_color_boxes(channels)
    )


def _encode(
    options: Jpeg2000EncodeOptions, group: ImageGroup, members: ib.Array, steps: Sequence[float | None]
) -> list[bytes]:
    nature = group.bits, group.signed, options.colour_transform
    described = [_image_header(*shape, *nature) for shape in group.shapes[members].tolist()]
    files = [b""] * len(members)
    job = Jpeg2000EncodeJob(options, described, steps, group.device, files, np.arange(len(members)))
    for index in job.error_codes.nonzero()[0].tolist():
        raise group.error(members[index], job.error(index).cause)

    def chunk_task(chunk: ib.Array) -> ChunkTask:
        layout = job.chunk_layout(chunk)
        starts = layout.plan.starts[:, Section.PIXEL_BYTES]
        size = layout.plan.totals[Section.PIXEL_BYTES]
        with ib.span("pixels"):
            packed = PackedImages(group, members[chunk], starts // group.itemsize, size // group.itemsize)
        target = (
            rate_control.RateTarget(options, group, members[chunk])
            if options.is_truncated and options.has_target
            else None
        )
        yield from job.encode(chunk, layout, packed.samples, packed.check, target)

    run_tasks(map(chunk_task, job.chunks()), group.device, job.config.encoder_chunks)
    return files
