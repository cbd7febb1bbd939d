"""The work on some pictures that are encoded together: a handful of launches, and two or three waits."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.entropy_coding import code_pieces
from inbounds.image.codecs.jpeg.encoder.file_output import split
from inbounds.image.codecs.jpeg.encoder.geometry import STRIP_SHAPE, Layout
from inbounds.image.codecs.jpeg.encoder.header import Header
from inbounds.image.codecs.jpeg.encoder.huffman import Tables, standard_tables
from inbounds.image.codecs.jpeg.encoder.launch_config import Form
from inbounds.image.codecs.jpeg.encoder.optimal_huffman import count_symbols, optimal_tables
from inbounds.image.codecs.jpeg.encoder.stuffing import accumulate, measure_pieces, write_scans
from inbounds.image.codecs.jpeg.encoder.symbols import TABLES
from inbounds.image.codecs.jpeg.encoder.transform import transform
from inbounds.image.core.encoder_input import ImageGroup, PackedImages
from inbounds.image.core.staging import Uploader

FIRSTS = ("first_sample", "first_strip", "first_piece")
"""The fields of a `Frame` that the columns of `section_sizes` decide."""

_MOST_BLOCKS = 65535


@dataclass
class Job:
    """What the chunks of some pictures share."""

    pictures: ImageGroup
    form: Form
    layout: Layout
    slot_words: int
    header: Header
    divisors: ib.Array
    optimize: bool
    frames: ib.Array
    section_sizes: ib.Array
    """Each picture's samples, strips and pieces."""
    files: list[bytes]


class Chunk:
    def __init__(self, job: Job, members: ib.Array) -> None:
        """`members` are consecutive."""
        self._job, self._members, self._device = job, members, job.pictures.device
        self._uploader = Uploader(self._device)
        self._frames, section_sizes = job.frames[members], job.section_sizes[members]
        ends = section_sizes.cumsum(axis=0)
        for name, firsts in zip(FIRSTS, (ends - section_sizes).T, strict=True):
            self._frames[name] = firsts
        self._samples, self._strips, self._pieces = ends[-1].tolist()
        # Each picture gets as many blocks as the largest can use, within a bound on the idle ones.
        parts = -(-int(self._frames["pieces"].max()) // job.form.piece_threads)
        parts = min(parts, -(-_MOST_BLOCKS // len(members)))
        self._by_piece = (len(members), parts), job.form.piece_threads

    def encode(self) -> Iterator[None]:
        """An errand, which puts the files in the job's list."""
        job = self._job
        with ib.span("pixels"):
            packed = PackedImages(job.pictures, self._members, self._frames["first_sample"], self._samples)
        with ib.span("transform"):
            frames, divisors = self._uploader.upload(self._frames), self._uploader.upload(job.divisors)
            strips = ib.empty((self._strips, *STRIP_SHAPE), np.int16, self._device)
            launch = transform[self._strips, job.form.strip_threads]
            launch(strips, packed.samples, frames, divisors, job.layout)
        tables = (yield from self._optimise(strips, frames)) if job.optimize else standard_tables()
        with ib.span("code"):
            slots, bit_ends, byte_ends, sizes = self._code(strips, frames, tables)
        yield None
        packed.check()
        del packed, strips  # Their memory goes to the files.
        with ib.span("stuff"):
            bounds = np.concatenate([[0], (job.header.sizes(tables.listings) + sizes).cumsum()])
            files = ib.empty(int(bounds[-1]), np.uint8, self._device)
            starts = self._uploader.upload(bounds[1:] - sizes)
            write_scans[self._by_piece](files, starts, slots, bit_ends, byte_ends, frames, job.layout)
            files = self._uploader.fetch(files)
        yield None
        with ib.span("assembly"):
            job.header.write(files, bounds, self._frames, tables.listings)
            job.files[self._members[0] : self._members[-1] + 1] = split(files, bounds)

    def _optimise(self, strips: ib.Array, frames: ib.Array) -> Generator[None, None, Tables]:
        with ib.span("count"):
            counts = ib.zeros((len(frames), TABLES, 256), np.int64, self._device)
            count_symbols[self._by_piece](counts, strips, frames, self._job.layout)
            counts = self._uploader.fetch(counts)
        yield None
        with ib.span("tables"):
            return optimal_tables(counts)

    def _code(self, strips: ib.Array, frames: ib.Array, tables: Tables) -> tuple[Any, ...]:
        """Gives the slots, where each piece ends in bits and in stuffed bytes, and the size of each scan."""
        job, device = self._job, self._device
        slots = ib.empty((self._pieces, job.slot_words), np.uint32, device)
        bit_ends, byte_ends, sizes = (
            ib.empty(n, np.int64, device) for n in (self._pieces,) * 2 + (len(frames),)
        )
        codes, by_frame = self._uploader.upload(tables.codes), (len(frames), job.form.sum_threads)
        code_pieces[self._by_piece](slots, bit_ends, strips, frames, codes, job.layout)
        accumulate[by_frame](sizes, bit_ends, frames)
        measure_pieces[self._by_piece](byte_ends, slots, bit_ends, frames, job.layout)
        accumulate[by_frame](sizes, byte_ends, frames)
        return slots, bit_ends, byte_ends, self._uploader.fetch(sizes)
