"""Encodes one chunk of images as JPEG, with a handful of launches and two or three waits."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.image.codecs.jpeg.encoder.entropy_coding import encode_runs
from inbounds.image.codecs.jpeg.encoder.file_output import split_files
from inbounds.image.codecs.jpeg.encoder.geometry import STRIP_SHAPE, McuLayout
from inbounds.image.codecs.jpeg.encoder.header import JfifHeader
from inbounds.image.codecs.jpeg.encoder.huffman import HuffmanTables, standard_tables
from inbounds.image.codecs.jpeg.encoder.launch_config import JpegEncoderLaunchConfig
from inbounds.image.codecs.jpeg.encoder.optimal_huffman import count_symbols, optimal_tables
from inbounds.image.codecs.jpeg.encoder.stuffing import measure_stuffed_runs, prefix_sum_runs, write_scans
from inbounds.image.codecs.jpeg.encoder.symbols import TABLES
from inbounds.image.codecs.jpeg.encoder.transform import forward_dct_strips
from inbounds.image.core.encoder_input import ImageGroup, PackedImages

_START_FIELDS = ("first_sample", "first_strip", "first_run")
"""The fields of an `ImageRecord` that are prefix sums of the columns of `section_sizes`."""

_MAX_GRID_BLOCKS = 65535


@dataclass
class JpegEncodeJob:
    """The state that all the chunks of a group of images share."""

    group: ImageGroup
    config: JpegEncoderLaunchConfig
    layout: McuLayout
    slot_words: int
    header: JfifHeader
    divisors: ib.Array
    optimize: bool
    images: ib.Array
    section_sizes: ib.Array
    """The numbers of samples, strips and MCU runs of each image."""
    files: list[bytes]


class JpegEncodeChunk:
    """Images that are encoded together, on one stream."""

    def __init__(self, job: JpegEncodeJob, members: ib.Array) -> None:
        """`members` are consecutive indices of the job's images."""
        self._job, self._members, self._device = job, members, job.group.device
        self._uploader = Uploader(self._device)
        self._images, section_sizes = job.images[members], job.section_sizes[members]
        ends = section_sizes.cumsum(axis=0)
        for name, firsts in zip(_START_FIELDS, (ends - section_sizes).T, strict=True):
            self._images[name] = firsts
        self._samples, self._strips, self._runs = ends[-1].tolist()
        # Each image gets as many thread blocks as the largest can use, within a bound on the idle ones.
        parts = -(-int(self._images["runs"].max()) // job.config.run_threads)
        parts = min(parts, -(-_MAX_GRID_BLOCKS // len(members)))
        self._run_grid = (len(members), parts), job.config.run_threads

    def encode(self) -> Iterator[None]:
        """Encode the chunk into the job's list of files, and yield before each wait for the device."""
        job = self._job
        with ib.span("pixels"):
            packed = PackedImages(job.group, self._members, self._images["first_sample"], self._samples)
        with ib.span("transform"):
            images, divisors = self._uploader.upload(self._images), self._uploader.upload(job.divisors)
            strips = ib.empty((self._strips, *STRIP_SHAPE), np.int16, self._device)
            launch = forward_dct_strips[self._strips, job.config.strip_threads]
            launch(strips, packed.samples, images, divisors, job.layout)
        tables = (yield from self._optimise(strips, images)) if job.optimize else standard_tables()
        with ib.span("code"):
            slots, bit_ends, byte_ends, sizes = self._code(strips, images, tables)
        yield None
        packed.check()
        del packed, strips  # The files reuse their memory.
        with ib.span("stuff"):
            bounds = np.concatenate([[0], (job.header.sizes(tables.dht_tables) + sizes).cumsum()])
            files = ib.empty(int(bounds[-1]), np.uint8, self._device)
            starts = self._uploader.upload(bounds[1:] - sizes)
            write_scans[self._run_grid](files, starts, slots, bit_ends, byte_ends, images, job.layout)
            files = self._uploader.fetch(files)
        yield None
        with ib.span("assembly"):
            job.header.write(files, bounds, self._images, tables.dht_tables)
            job.files[self._members[0] : self._members[-1] + 1] = split_files(files, bounds)

    def _optimise(self, strips: ib.Array, images: ib.Array) -> Generator[None, None, HuffmanTables]:
        with ib.span("count"):
            counts = ib.zeros((len(images), TABLES, 256), np.int64, self._device)
            count_symbols[self._run_grid](counts, strips, images, self._job.layout)
            counts = self._uploader.fetch(counts)
        yield None
        with ib.span("tables"):
            return optimal_tables(counts)

    def _code(self, strips: ib.Array, images: ib.Array, tables: HuffmanTables) -> tuple[Any, ...]:
        """Huffman-code the runs into slots.

        Return the slots, the end of each run in bits and in stuffed bytes, and the size of each scan.
        """
        job, device = self._job, self._device
        slots = ib.empty((self._runs, job.slot_words), np.uint32, device)
        bit_ends, byte_ends, sizes = (
            ib.empty(n, np.int64, device) for n in (self._runs,) * 2 + (len(images),)
        )
        codes, image_grid = self._uploader.upload(tables.codes), (len(images), job.config.sum_threads)
        encode_runs[self._run_grid](slots, bit_ends, strips, images, codes, job.layout)
        prefix_sum_runs[image_grid](sizes, bit_ends, images)
        measure_stuffed_runs[self._run_grid](byte_ends, slots, bit_ends, images, job.layout)
        prefix_sum_runs[image_grid](sizes, byte_ends, images)
        return slots, bit_ends, byte_ends, self._uploader.fetch(sizes)
