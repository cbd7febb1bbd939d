"""Plans the encoding of some pictures, and cuts them into chunks."""

import math
from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.chunk import Chunk, Job
from inbounds.image.codecs.jpeg.encoder.entropy_coding import slot_words
from inbounds.image.codecs.jpeg.encoder.geometry import STRIP_SHAPE, Frame, Layout, measure_frames
from inbounds.image.codecs.jpeg.encoder.header import Header
from inbounds.image.codecs.jpeg.encoder.launch_config import config_for
from inbounds.image.codecs.jpeg.encoder.options import Settings, check_pictures
from inbounds.image.codecs.jpeg.encoder.quantisation import as_divisors, steps_for
from inbounds.image.core.chunking import split_into_chunks
from inbounds.image.core.encoder_input import ImageGroup
from inbounds.image.core.turns import run_tasks

_NO_RESTARTS = 1 << 27  # More MCUs than any picture has.
_TABLE_BYTES = 16 << 10  # A bound on one picture's counts, codes and header.


def encode_pictures(settings: Settings, pictures: ImageGroup) -> list[bytes]:
    check_pictures(pictures)
    job = _plan(settings, pictures)
    errands = (Chunk(job, members).encode() for members in _cut(job))
    run_tasks(errands, pictures.device, job.form.chunks_in_flight)
    return job.files


def _plan(settings: Settings, pictures: ImageGroup) -> Job:
    form, components = config_for(pictures.device), int(pictures.shapes[0, 2])
    x_shift, y_shift = settings.shifts if components > 1 else (0, 0)
    mcu_blocks = (1 << x_shift + y_shift) + components - 1
    interval = settings.restart_interval or _NO_RESTARTS
    piece_mcus = min(form.piece_blocks // mcu_blocks, interval)
    layout = Layout(components, x_shift, y_shift, interval, piece_mcus, -(-interval // piece_mcus))

    frames, strips = np.zeros(len(pictures.shapes), Frame.dtype), np.empty(len(pictures.shapes), np.int64)
    frames["height"], frames["width"], _ = pictures.shapes.T
    measure_frames.forall(len(frames))(frames, strips, layout)
    steps = steps_for(settings.quality)
    return Job(
        pictures,
        form,
        layout,
        slot_words(piece_mcus * mcu_blocks),
        Header(layout, steps, settings.restart_interval),
        as_divisors(steps),
        settings.optimize,
        frames,
        section_sizes=np.stack([pictures.shapes.prod(axis=1), strips, frames["pieces"]], axis=1),
        files=[b""] * len(frames),
    )


def _cut(job: Job) -> Iterator[ib.Array]:
    """Slots live first with the samples and strips, and then with the files, which stuffing may double."""
    samples, strips, pieces = job.section_sizes.T
    slots = 4 * job.slot_words * pieces
    passing = np.maximum(samples + 2 * math.prod(STRIP_SHAPE) * strips, 2 * slots)
    scratch = slots + 16 * pieces + passing + _TABLE_BYTES
    return split_into_chunks(
        np.arange(len(scratch)), np.zeros(len(scratch)), scratch / job.form.chunk_scratch
    )
