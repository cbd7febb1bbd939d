"""Encodes a batch of pictures as HTJ2K or Part 1."""

import functools
from collections.abc import Sequence

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000 import limits
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.encoder import rate_control
from inbounds.image.codecs.jpeg2000.encoder.job import Job
from inbounds.image.codecs.jpeg2000.encoder.options import Options
from inbounds.image.codecs.jpeg2000.encoder.template import Picture, usual_colour_boxes
from inbounds.image.core.chunking import split_into_chunks
from inbounds.image.core.encoder_input import ImageGroup, PackedImages
from inbounds.image.core.turns import ChunkTask, run_tasks

_TRIAL_SAMPLES = 1 << 27  # In the pictures whose steps are searched together.


def encode_pictures(options: Options, pictures: ImageGroup) -> list[bytes]:
    _check(options, pictures)
    members = np.arange(len(pictures.indices))
    if not (options.is_ht and options.has_target):
        step = rate_control.step_to_truncate(options, pictures.bits) if options.has_target else options.step
        return _encode(options, pictures, members, [step] * len(members))
    files: list[bytes] = []
    for some in split_into_chunks(
        members, np.zeros_like(members), pictures.shapes.prod(axis=1) / _TRIAL_SAMPLES
    ):
        files += rate_control.search_steps(
            options, pictures, some, functools.partial(_encode, options, pictures)
        )
    return files


def _check(options: Options, pictures: ImageGroup) -> None:
    height, width, channels = pictures.shapes.T
    tiles = -(-pictures.shapes[:, :2] // (options.tile or pictures.shapes[:, :2]))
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
            raise pictures.error(
                member, f"{cause}, and its shape is {tuple(pictures.shapes[member].tolist())}"
            )


@functools.lru_cache(maxsize=64)
def _picture(
    height: int, width: int, channels: int, bits: int, signed: bool, transforms: bool | None
) -> Picture:
    is_coloured = channels >= 3 and transforms is not False
    return Picture(
        height, width, ((1, 1),) * channels, bits, signed, is_coloured, usual_colour_boxes(channels)
    )


def _encode(
    options: Options, pictures: ImageGroup, members: ib.Array, steps: Sequence[float | None]
) -> list[bytes]:
    nature = pictures.bits, pictures.signed, options.colour_transform
    described = [_picture(*shape, *nature) for shape in pictures.shapes[members].tolist()]
    files = [b""] * len(members)
    job = Job(options, described, steps, pictures.device, files, np.arange(len(members)))
    for index in job.error_codes.nonzero()[0].tolist():
        raise pictures.error(members[index], job.error(index).cause)

    def errand(chunk: ib.Array) -> ChunkTask:
        blueprint = job.blueprint(chunk)
        starts, size = (
            blueprint.plan.starts[:, Section.PIXEL_BYTES],
            blueprint.plan.totals[Section.PIXEL_BYTES],
        )
        with ib.span("pixels"):
            packed = PackedImages(
                pictures, members[chunk], starts // pictures.itemsize, size // pictures.itemsize
            )
        target = (
            rate_control.Target(options, pictures, members[chunk])
            if options.is_truncated and options.has_target
            else None
        )
        yield from job.encode(chunk, blueprint, packed.samples, packed.check, target)

    run_tasks(map(errand, job.chunks()), pictures.device, job.form.encoder_chunks)
    return files
