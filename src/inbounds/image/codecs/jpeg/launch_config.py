"""The JPEG decoder's launch configurations: which kernels a device runs, and in what grids."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg import idct_kernels
from inbounds.image.codecs.jpeg.descriptors import (
    CHANNELS_SHIFT,
    CHROMA_ACROSS,
    CHROMA_DOWN,
    COMMON_SAMPLING,
    FEW_TABLES,
    MANY_TABLES,
    MAX_COMPONENTS,
    VECTOR_BLOCKS,
    Section,
)
from inbounds.image.codecs.jpeg.entropy import parallel, serial
from inbounds.image.codecs.jpeg.entropy.dc_prediction import sum_dc_differences
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData
from inbounds.image.codecs.jpeg.headers.layout import WorkSizes
from inbounds.image.codecs.jpeg.pixels import serial as serial_pixels
from inbounds.image.codecs.jpeg.pixels import warp as warp_pixels
from inbounds.image.codecs.jpeg.prediction import undo_prediction
from inbounds.image.core.chunking import CPU_CHUNK
from inbounds.image.core.features import features_of


@dataclass
class JpegBuffers:
    """A chunk's descriptor tables and sample planes on the device."""

    device: str
    totals: list[int]
    """The chunk's total for each `Section`."""
    variants: int
    coded: EntropyData
    planes: ib.Array
    steps: ib.Array
    runs: ib.Array
    subsequences: ib.Array
    groups: ib.Array
    lookback: ib.Array
    samples: ib.Array

    @property
    def idct_sizes(self) -> list[int]:
        """The output sizes of the inverse DCTs that the chunk needs."""
        return [size for size in (8, 4, 2, 1) if self.variants & size]

    @property
    def channels(self) -> int:
        return self.variants >> CHANNELS_SHIFT

    @property
    def chroma(self) -> tuple[bool, bool] | None:
        """Whether chroma is interpolated across and down, or None if the sampling is not the common one."""
        axes = bool(self.variants & CHROMA_ACROSS), bool(self.variants & CHROMA_DOWN)
        return axes if self.variants & COMMON_SAMPLING else None

    def new_coefficients(self) -> ib.Array:
        count = self.totals[Section.BLOCK_VECTORS] * 64 * VECTOR_BLOCKS
        if not features_of(self.device).host_memory:
            return ib.zeros(count, np.int16, self.device)
        coefficients = ib.empty(count, np.int16)  # Unlike `ib.zeros`, this takes no fresh pages.
        idct_kernels.clear_coefficients.forall(count)(coefficients)
        return coefficients

    def new_differences(self) -> ib.Array:
        return ib.zeros(self.totals[Section.UNITS], np.int16, self.device)


class JpegLaunchConfig(ABC):
    """The kernels and work sizes that decode JPEG on one kind of device."""

    strip_size: tuple[int, int]
    run_units: int
    """How many DCT blocks a thread block, or a CPU thread, transforms."""
    subsequence_bytes: int
    group_size: int
    group_overlap: int
    lanes: int
    """The threads in a block that builds one look-up table, or that decodes a few progressive intervals."""
    progressive_blocks: int
    """How many thread blocks per multiprocessor share a wave's intervals, with up to `lanes` in each."""
    prediction_threads: int
    output_threads: int
    chunk_bytes: int
    """The most input bytes in a chunk of more than one file."""
    chunk_scratch: int
    """The most bytes of tables, coefficients and planes in a chunk of more than one file."""
    chunks_in_flight: int

    def work_size_rows(self) -> ib.Array:
        fields = *self.strip_size, self.run_units, self.subsequence_bytes, self.group_size, self.group_overlap
        return np.array([fields], WorkSizes.dtype)

    @abstractmethod
    def decode_sequential(self, buffers: JpegBuffers) -> None:
        """Decode sequential scans into the sample planes."""

    @abstractmethod
    def decode_differences(self, buffers: JpegBuffers) -> ib.Array:
        """Huffman-decode lossless scans, and return their differences."""

    @abstractmethod
    def inverse_dct(self, buffers: JpegBuffers, coefficients: ib.Array) -> None:
        """Transform stored coefficients into the sample planes."""

    @abstractmethod
    def write_pixels(
        self, buffers: JpegBuffers, pixels: ib.Array, outputs: ib.Array, strips: ib.Array
    ) -> None:
        """Crop, upsample, convert and interleave the sample planes."""

    def decode_progressive(self, buffers: JpegBuffers, waves: list[ib.Array]) -> None:
        coefficients = buffers.new_coefficients()
        masks = ib.zeros(buffers.totals[Section.MASKS], np.uint64, buffers.device)
        blocks = self.progressive_blocks * ib.device_info(buffers.device).multiprocessors
        with ib.span("Huffman"):
            for order in waves:
                per_block = min(-(-len(order) // blocks), self.lanes)
                launch = serial.decode_progressive[-(-len(order) // per_block), self.lanes]
                launch(coefficients, masks, buffers.planes, buffers.coded, order, per_block)
        with ib.span("inverse DCT"):
            self.inverse_dct(buffers, coefficients)

    def decode_lossless(self, buffers: JpegBuffers) -> None:
        with ib.span("Huffman"):
            differences = self.decode_differences(buffers)
        with ib.span("prediction"):
            launch = undo_prediction[len(buffers.planes), self.prediction_threads]
            launch(buffers.samples, differences, buffers.planes, buffers.coded.scans)


class JpegSerialConfig(JpegLaunchConfig):
    """For devices without hardware warps: a thread takes a restart interval, a run of blocks or a strip."""

    strip_size = serial_pixels.STRIP_WIDTH, serial_pixels.STRIP_HEIGHT
    run_units = 512
    subsequence_bytes = group_size = group_overlap = 0
    lanes = progressive_blocks = prediction_threads = output_threads = 1
    chunk_bytes = chunk_scratch = CPU_CHUNK
    chunks_in_flight = 1

    def decode_sequential(self, buffers: JpegBuffers) -> None:
        coefficients = buffers.new_coefficients()
        with ib.span("Huffman"):
            serial.decode_sequential.forall(len(buffers.coded.intervals))(
                coefficients, buffers.planes, buffers.coded
            )
        with ib.span("inverse DCT"):
            self.inverse_dct(buffers, coefficients)

    def decode_differences(self, buffers: JpegBuffers) -> ib.Array:
        differences = buffers.new_differences()
        serial.decode_lossless.forall(len(buffers.coded.intervals))(differences, buffers.coded)
        return differences

    def inverse_dct(self, buffers: JpegBuffers, coefficients: ib.Array) -> None:
        for size in buffers.idct_sizes:
            launch = idct_kernels.idct_block_vectors.forall(len(buffers.runs))
            launch(
                buffers.samples,
                coefficients,
                buffers.planes,
                buffers.steps,
                buffers.runs,
                self.run_units,
                size,
            )

    def write_pixels(
        self, buffers: JpegBuffers, pixels: ib.Array, outputs: ib.Array, strips: ib.Array
    ) -> None:
        launch = serial_pixels.write_pixels.forall(len(strips))
        launch(pixels, buffers.samples, buffers.planes, outputs, strips, buffers.channels)


class JpegParallelConfig(JpegLaunchConfig):
    """For devices with hardware warps: a thread takes a subsequence of a scan, and then a DCT block."""

    strip_size = warp_pixels.STRIP_WIDTH, warp_pixels.STRIP_HEIGHT
    run_units = 128
    subsequence_bytes = 132  # This is an odd number of words, so that the threads start in different banks.
    group_size, group_overlap = 128, 16
    lanes = 32
    progressive_blocks = 32
    prediction_threads = output_threads = 128
    sum_threads = 512
    chunk_bytes = 32 << 20
    chunk_scratch = 640 << 20
    chunks_in_flight = 3

    def decode_sequential(self, buffers: JpegBuffers) -> None:
        sums = buffers.new_differences()
        positions = ib.zeros(buffers.totals[Section.UNITS], np.int64, buffers.device)
        with ib.span("Huffman"):
            self._locate(buffers, sums, positions)
            sum_dc_differences[len(buffers.coded.scans), self.sum_threads](sums, buffers.coded.scans)
        with ib.span("inverse DCT"):
            for size in buffers.idct_sizes:
                launch = idct_kernels.decode_and_idct_blocks[len(buffers.runs), self.run_units]
                launch(
                    buffers.samples,
                    sums,
                    positions,
                    buffers.coded,
                    buffers.planes,
                    buffers.steps,
                    buffers.runs,
                    size,
                )

    def decode_differences(self, buffers: JpegBuffers) -> ib.Array:
        differences = buffers.new_differences()
        self._locate(buffers, differences, None)
        return differences

    def _locate(self, buffers: JpegBuffers, differences: ib.Array, positions: ib.Array | None) -> None:
        max_tables = 2 * MAX_COMPONENTS if buffers.variants & MANY_TABLES else FEW_TABLES
        launch = parallel.locate_units[len(buffers.groups), self.group_size]
        launch(
            differences,
            positions,
            buffers.lookback,
            buffers.coded,
            buffers.subsequences,
            buffers.groups,
            self.subsequence_bytes,
            max_tables,
        )

    def inverse_dct(self, buffers: JpegBuffers, coefficients: ib.Array) -> None:
        for size in buffers.idct_sizes:
            launch = idct_kernels.idct_blocks[len(buffers.runs), self.run_units]
            launch(buffers.samples, coefficients, buffers.planes, buffers.steps, buffers.runs, size)

    def write_pixels(
        self, buffers: JpegBuffers, pixels: ib.Array, outputs: ib.Array, strips: ib.Array
    ) -> None:
        launch = warp_pixels.write_pixels[-(-len(strips) // warp_pixels.WARPS), 32 * warp_pixels.WARPS]
        launch(pixels, buffers.samples, buffers.planes, outputs, strips, buffers.channels, buffers.chroma)


CPU_CONFIG: JpegLaunchConfig = JpegSerialConfig()
GPU_CONFIG: JpegLaunchConfig = JpegParallelConfig()


def config_for(device: str) -> JpegLaunchConfig:
    """Choose the launch configuration for a device. In the parallel one, a block waits for the one before."""
    features = features_of(device)
    return GPU_CONFIG if features.hardware_warps and features.blocks_may_wait else CPU_CONFIG
