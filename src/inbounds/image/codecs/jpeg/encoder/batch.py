"""The JPEG encoder's entry point: plans a group of images, and splits it into chunks."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import split_into_chunks
from inbounds.batching.scheduler import run_tasks
from inbounds.image.codecs.jpeg.encoder.chunk import JpegEncodeChunk, JpegEncodeJob
from inbounds.image.codecs.jpeg.encoder.entropy_coding import slot_words
from inbounds.image.codecs.jpeg.encoder.geometry import (
    STRIP_SHAPE,
    ImageRecord,
    McuLayout,
    count_runs_and_strips,
)
from inbounds.image.codecs.jpeg.encoder.header import JfifHeader
from inbounds.image.codecs.jpeg.encoder.launch_config import config_for
from inbounds.image.codecs.jpeg.encoder.options import JpegEncodeOptions, as_jpeg_options, check_images
from inbounds.image.codecs.jpeg.encoder.quantisation import as_divisors, steps_for
from inbounds.image.core.encoder_input import ImageGroup

_NO_RESTARTS = 1 << 27  # No image has this many MCUs.
_TABLE_BYTES = 16 << 10  # A bound on one image's symbol counts, Huffman codes and header.


def jpeg_encoder(options: dict[str, Any]) -> Callable[[ImageGroup], list[bytes]]:
    """Check the options of the format "jpeg", and return the function that encodes with them."""
    return functools.partial(encode_images, as_jpeg_options(options))


def encode_images(options: JpegEncodeOptions, group: ImageGroup) -> list[bytes]:
    check_images(group)
    job = _plan(options, group)
    tasks = (JpegEncodeChunk(job, members).encode() for members in _split_into_chunks(job))
    run_tasks(tasks, group.device, job.config.chunks_in_flight)
    return job.files


def _plan(options: JpegEncodeOptions, group: ImageGroup) -> JpegEncodeJob:
    config, components = config_for(group.device), int(group.shapes[0, 2])
    x_shift, y_shift = options.shifts if components > 1 else (0, 0)
    mcu_blocks = (1 << x_shift + y_shift) + components - 1
    interval = options.restart_interval or _NO_RESTARTS
    run_mcus = min(config.run_blocks // mcu_blocks, interval)
    layout = McuLayout(components, x_shift, y_shift, interval, run_mcus, -(-interval // run_mcus))

    images, strips = np.zeros(len(group.shapes), ImageRecord.dtype), np.empty(len(group.shapes), np.int64)
    images["height"], images["width"], _ = group.shapes.T
    count_runs_and_strips.forall(len(images))(images, strips, layout)
    steps = steps_for(options.quality)
    return JpegEncodeJob(
        group,
        config,
        layout,
        slot_words(run_mcus * mcu_blocks),
        JfifHeader(layout, steps, options.restart_interval),
        as_divisors(steps),
        options.optimize,
        images,
        section_sizes=np.stack([group.shapes.prod(axis=1), strips, images["runs"]], axis=1),
        files=[b""] * len(images),
    )


def _split_into_chunks(job: JpegEncodeJob) -> Iterator[ib.Array]:
    """Split the job by scratch memory.

    The slots are in memory first with the samples and strips, and later with the files, which byte stuffing
    may make twice as large as the slots.
    """
    samples, strips, runs = job.section_sizes.T
    slots = 4 * job.slot_words * runs
    passing = np.maximum(samples + 2 * math.prod(STRIP_SHAPE) * strips, 2 * slots)
    scratch = slots + 16 * runs + passing + _TABLE_BYTES
    return split_into_chunks(
        np.arange(len(scratch)), np.zeros(len(scratch)), scratch / job.config.chunk_scratch
    )
