"""The two forms of the device stages, and how each is launched."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg import idct_kernels as kernels
from inbounds.image.codecs.jpeg.descriptors import (
    BATCHED_BLOCKS,
    CHANNELS_SHIFT,
    CHROMA_ACROSS,
    CHROMA_DOWN,
    COMMON_SAMPLING,
    FEW_CODES,
    MANY_CODES,
    MAX_COMPONENTS,
    Section,
)
from inbounds.image.codecs.jpeg.entropy import parallel, serial
from inbounds.image.codecs.jpeg.entropy.dc_prediction import add_differences
from inbounds.image.codecs.jpeg.entropy.serial import Coded
from inbounds.image.codecs.jpeg.headers.layout import Grain
from inbounds.image.codecs.jpeg.pixels import serial as serial_pixels
from inbounds.image.codecs.jpeg.pixels import warp as warp_pixels
from inbounds.image.codecs.jpeg.prediction import predict
from inbounds.image.core.chunking import CPU_CHUNK


@dataclass
class Work:
    """A chunk's tables and planes on the device."""

    device: str
    totals: list[int]
    """Indexed by `Section`."""
    variants: int
    coded: Coded
    planes: ib.Array
    steps: ib.Array
    runs: ib.Array
    pieces: ib.Array
    groups: ib.Array
    links: ib.Array
    samples: ib.Array

    @property
    def sizes(self) -> list[int]:
        """Those of the inverse transforms."""
        return [size for size in (8, 4, 2, 1) if self.variants & size]

    @property
    def channels(self) -> int:
        return self.variants >> CHANNELS_SHIFT

    @property
    def chroma(self) -> tuple[bool, bool] | None:
        """With the common sampling, whether chroma is interpolated across and down."""
        axes = bool(self.variants & CHROMA_ACROSS), bool(self.variants & CHROMA_DOWN)
        return axes if self.variants & COMMON_SAMPLING else None

    def new_coefficients(self) -> ib.Array:
        count = self.totals[Section.BATCHES] * 64 * BATCHED_BLOCKS
        if self.device != "cpu":
            return ib.zeros(count, np.int16, self.device)
        coefficients = ib.empty(count, np.int16)  # which, unlike `ib.zeros`, takes no fresh pages
        kernels.clear.forall(count)(coefficients)
        return coefficients

    def new_differences(self) -> ib.Array:
        return ib.zeros(self.totals[Section.UNITS], np.int16, self.device)


class Form(ABC):
    strip_size: tuple[int, int]
    run_units: int
    """The blocks that a block of threads transforms."""
    piece_bytes: int
    group_pieces: int
    lead_pieces: int
    lanes: int
    """The threads that share a Huffman table's making, or a few progressive intervals."""
    progressive_blocks: int
    """For each multiprocessor, the blocks over which a wave's intervals are spread, up to `lanes` to each."""
    prediction_threads: int
    output_threads: int
    chunk_bytes: int
    """The most input in a chunk, unless it is one file."""
    chunk_scratch: int
    """Likewise, the most bytes of tables, coefficients and planes."""
    chunks_in_flight: int

    def grains(self) -> ib.Array:
        fields = *self.strip_size, self.run_units, self.piece_bytes, self.group_pieces, self.lead_pieces
        return np.array([fields], Grain.dtype)

    @abstractmethod
    def decode_sequential(self, work: Work) -> None:
        """From the bytes to the planes."""

    @abstractmethod
    def read_lossless(self, work: Work) -> ib.Array:
        """Gives the differences."""

    @abstractmethod
    def transform(self, work: Work, coefficients: ib.Array) -> None: ...

    @abstractmethod
    def write_pixels(self, work: Work, pixels: ib.Array, outputs: ib.Array, strips: ib.Array) -> None: ...

    def decode_progressive(self, work: Work, waves: list[ib.Array]) -> None:
        coefficients = work.new_coefficients()
        masks = ib.zeros(work.totals[Section.MASKS], np.uint64, work.device)
        blocks = self.progressive_blocks * ib.device_info(work.device).multiprocessors
        with ib.span("Huffman"):
            for order in waves:
                per_block = min(-(-len(order) // blocks), self.lanes)
                launch = serial.read_progressive[-(-len(order) // per_block), self.lanes]
                launch(coefficients, masks, work.planes, work.coded, order, per_block)
        with ib.span("inverse DCT"):
            self.transform(work, coefficients)

    def decode_lossless(self, work: Work) -> None:
        with ib.span("Huffman"):
            differences = self.read_lossless(work)
        with ib.span("prediction"):
            launch = predict[len(work.planes), self.prediction_threads]
            launch(work.samples, differences, work.planes, work.coded.scans)


class SerialForm(Form):
    """A thread for each restart interval, run and strip, for the CPU."""

    strip_size = serial_pixels.STRIP_WIDTH, serial_pixels.STRIP_HEIGHT
    run_units = 512
    piece_bytes = group_pieces = lead_pieces = 0
    lanes = progressive_blocks = prediction_threads = output_threads = 1
    chunk_bytes = chunk_scratch = CPU_CHUNK
    chunks_in_flight = 1

    def decode_sequential(self, work: Work) -> None:
        coefficients = work.new_coefficients()
        with ib.span("Huffman"):
            serial.read_sequential.forall(len(work.coded.intervals))(coefficients, work.planes, work.coded)
        with ib.span("inverse DCT"):
            self.transform(work, coefficients)

    def read_lossless(self, work: Work) -> ib.Array:
        differences = work.new_differences()
        serial.read_lossless.forall(len(work.coded.intervals))(differences, work.coded)
        return differences

    def transform(self, work: Work, coefficients: ib.Array) -> None:
        for size in work.sizes:
            launch = kernels.transform_batches.forall(len(work.runs))
            launch(work.samples, coefficients, work.planes, work.steps, work.runs, self.run_units, size)

    def write_pixels(self, work: Work, pixels: ib.Array, outputs: ib.Array, strips: ib.Array) -> None:
        launch = serial_pixels.write_pixels.forall(len(strips))
        launch(pixels, work.samples, work.planes, outputs, strips, work.channels)


class ParallelForm(Form):
    """A thread for each piece of a scan, and then for each block, for the GPU."""

    strip_size = warp_pixels.STRIP_WIDTH, warp_pixels.STRIP_HEIGHT
    run_units = 128
    piece_bytes = 132  # An odd number of words, so that the threads start in different banks.
    group_pieces, lead_pieces = 128, 16
    lanes = 32
    progressive_blocks = 32
    prediction_threads = output_threads = 128
    sum_threads = 512
    chunk_bytes = 32 << 20
    chunk_scratch = 640 << 20
    chunks_in_flight = 3

    def decode_sequential(self, work: Work) -> None:
        sums, positions = work.new_differences(), ib.zeros(work.totals[Section.UNITS], np.int64, work.device)
        with ib.span("Huffman"):
            self._locate(work, sums, positions)
            add_differences[len(work.coded.scans), self.sum_threads](sums, work.coded.scans)
        with ib.span("inverse DCT"):
            for size in work.sizes:
                launch = kernels.decode_blocks[len(work.runs), self.run_units]
                launch(work.samples, sums, positions, work.coded, work.planes, work.steps, work.runs, size)

    def read_lossless(self, work: Work) -> ib.Array:
        differences = work.new_differences()
        self._locate(work, differences, None)
        return differences

    def _locate(self, work: Work, differences: ib.Array, positions: ib.Array | None) -> None:
        most_codes = 2 * MAX_COMPONENTS if work.variants & MANY_CODES else FEW_CODES
        launch = parallel.locate_units[len(work.groups), self.group_pieces]
        launch(
            differences,
            positions,
            work.links,
            work.coded,
            work.pieces,
            work.groups,
            self.piece_bytes,
            most_codes,
        )

    def transform(self, work: Work, coefficients: ib.Array) -> None:
        for size in work.sizes:
            launch = kernels.transform_blocks[len(work.runs), self.run_units]
            launch(work.samples, coefficients, work.planes, work.steps, work.runs, size)

    def write_pixels(self, work: Work, pixels: ib.Array, outputs: ib.Array, strips: ib.Array) -> None:
        launch = warp_pixels.write_pixels[-(-len(strips) // warp_pixels.WARPS), 32 * warp_pixels.WARPS]
        launch(pixels, work.samples, work.planes, outputs, strips, work.channels, work.chroma)


CPU_CONFIG: Form = SerialForm()
GPU_CONFIG: Form = ParallelForm()


def config_for(device: str) -> Form:
    return CPU_CONFIG if device == "cpu" else GPU_CONFIG
