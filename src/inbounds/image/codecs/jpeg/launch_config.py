"""The JPEG decoder's launch configurations: which kernels a device runs, and in what grids."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import CPU_CHUNK
from inbounds.batching.features import features_of
from inbounds.image.codecs.jpeg import idct_kernels
from inbounds.image.codecs.jpeg.buffers import JpegBuffers
from inbounds.image.codecs.jpeg.descriptors import (
    FEW_TABLES,
    MANY_TABLES,
    MAX_COMPONENTS,
)
from inbounds.image.codecs.jpeg.entropy import parallel, serial
from inbounds.image.codecs.jpeg.entropy.dc_prediction import sum_dc_differences
from inbounds.image.codecs.jpeg.entropy.first_scans import locate_first_scans
from inbounds.image.codecs.jpeg.entropy.progressive import LocatedBlocks, StoredBlocks, decode_progressive
from inbounds.image.codecs.jpeg.entropy.refinement_scans import LANES, locate_refinement_scans
from inbounds.image.codecs.jpeg.headers.layout import WorkSizes
from inbounds.image.codecs.jpeg.pixels import serial as serial_pixels
from inbounds.image.codecs.jpeg.pixels import warp as warp_pixels
from inbounds.image.codecs.jpeg.prediction import undo_prediction
from inbounds.image.codecs.jpeg.waves import Waves, choose_for_host


class JpegLaunchConfig(ABC):
    """The kernels and work sizes that decode JPEG on one kind of device."""

    strip_size: tuple[int, int]
    run_units: int
    """How many DCT blocks a thread block, or a CPU thread, transforms."""
    subsequence_bytes: int
    group_size: int
    group_overlap: int
    lanes: int
    """The threads in a block that builds one look-up table."""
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
    def decode_progressive(self, buffers: JpegBuffers, waves: Waves) -> None:
        """Decode progressive scans into the sample planes."""

    @abstractmethod
    def inverse_dct(self, buffers: JpegBuffers, coefficients: ib.Array) -> None:
        """Transform stored coefficients into the sample planes."""

    @abstractmethod
    def write_pixels(
        self, buffers: JpegBuffers, pixels: ib.Array, outputs: ib.Array, strips: ib.Array
    ) -> None:
        """Crop, upsample, convert and interleave the sample planes."""

    def decode_lossless(self, buffers: JpegBuffers) -> None:
        with ib.span("Huffman"):
            differences = self.decode_differences(buffers)
        self.undo_prediction(buffers, differences)

    def undo_prediction(self, buffers: JpegBuffers, differences: ib.Array) -> None:
        with ib.span("prediction"):
            launch = undo_prediction[len(buffers.planes), self.prediction_threads]
            launch(buffers.samples, differences, buffers.planes, buffers.coded.scans)


class JpegSerialConfig(JpegLaunchConfig):
    """For devices without hardware warps: a thread takes a restart interval, a run of blocks or a strip."""

    strip_size = serial_pixels.STRIP_WIDTH, serial_pixels.STRIP_HEIGHT
    run_units = 512
    subsequence_bytes = group_size = group_overlap = 0
    lanes = prediction_threads = output_threads = 1
    chunk_bytes = chunk_scratch = CPU_CHUNK
    chunks_in_flight = 1

    def decode_sequential(self, buffers: JpegBuffers) -> None:
        coefficients = buffers.new_coefficients()
        with ib.span("Huffman"):
            serial.decode_sequential.forall(len(buffers.coded.intervals))(
                coefficients, buffers.planes, buffers.coded
            )
        self.inverse_dct(buffers, coefficients)

    def decode_progressive(self, buffers: JpegBuffers, waves: Waves) -> None:
        coefficients = buffers.new_coefficients()
        with ib.span("Huffman"):
            blocks, masks = StoredBlocks(coefficients), buffers.new_masks()
            waves.launch(decode_progressive, 1, blocks, masks, buffers.planes, buffers.coded)
        self.inverse_dct(buffers, coefficients)

    def decode_differences(self, buffers: JpegBuffers) -> ib.Array:
        differences = buffers.new_differences()
        serial.decode_lossless.forall(len(buffers.coded.intervals))(differences, buffers.coded)
        return differences

    def inverse_dct(self, buffers: JpegBuffers, coefficients: ib.Array) -> None:
        tables = buffers.planes, buffers.steps, buffers.runs
        with ib.span("inverse DCT"):
            for size in buffers.idct_sizes:
                launch = idct_kernels.idct_block_vectors.forall(len(buffers.runs))
                launch(buffers.samples, coefficients, *tables, self.run_units, size)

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
    max_chained_groups = 1024
    """The most groups of one sequential scan in a launch. A progressive scan gets a quarter as many."""
    prediction_threads = output_threads = 128
    sum_threads = 512
    chunk_bytes = 32 << 20
    chunk_scratch = 640 << 20
    chunks_in_flight = 3

    def host_share(self, serial_bytes: ib.Array, sizes: ib.Array, is_arithmetic: ib.Array) -> ib.Array:
        """Return the indices of the progressive and arithmetic files whose serial work the host does."""
        return choose_for_host(serial_bytes, sizes, is_arithmetic, self.chunk_bytes * self.chunks_in_flight)

    def decode_sequential(self, buffers: JpegBuffers) -> None:
        located = LocatedBlocks(buffers.new_differences(), buffers.new_positions())
        with ib.span("Huffman"):
            self._locate(buffers, located.differences, located.positions)
        self._decode_blocks(buffers, located, idct_kernels.decode_and_idct_blocks)

    def decode_progressive(self, buffers: JpegBuffers, waves: Waves) -> None:
        located = LocatedBlocks(buffers.new_differences(), buffers.new_positions())
        masks = buffers.new_masks()
        scans = buffers.lookback, buffers.coded, buffers.subsequences, buffers.groups
        with ib.span("Huffman"):
            for groups in buffers.group_launches(self.max_chained_groups // 4):
                launch = locate_first_scans[groups, self.group_size]
                launch(located, masks, buffers.planes, *scans, self.subsequence_bytes)
            waves.launch(locate_refinement_scans, LANES, located, masks, buffers.planes, buffers.coded)
        self.decode_located(buffers, located)

    def decode_located(self, buffers: JpegBuffers, located: LocatedBlocks) -> None:
        """Decode progressive scans into the sample planes, once their blocks have been located."""
        self._decode_blocks(buffers, located, idct_kernels.decode_and_idct_progressive)

    def decode_differences(self, buffers: JpegBuffers) -> ib.Array:
        differences = buffers.new_differences()
        self._locate(buffers, differences, None)
        return differences

    def inverse_dct(self, buffers: JpegBuffers, coefficients: ib.Array) -> None:
        with ib.span("inverse DCT"):
            for size in buffers.idct_sizes:
                launch = idct_kernels.idct_stored_blocks[len(buffers.runs), self.run_units]
                launch(buffers.samples, coefficients, buffers.planes, buffers.steps, buffers.runs, size)

    def _locate(self, buffers: JpegBuffers, differences: ib.Array, positions: ib.Array | None) -> None:
        max_tables = 2 * MAX_COMPONENTS if buffers.variants & MANY_TABLES else FEW_TABLES
        scans = buffers.lookback, buffers.coded, buffers.subsequences, buffers.groups
        for groups in buffers.group_launches(self.max_chained_groups):
            launch = parallel.locate_units[groups, self.group_size]
            launch(differences, positions, *scans, self.subsequence_bytes, max_tables)

    def _decode_blocks(self, buffers: JpegBuffers, located: LocatedBlocks, kernel: Any) -> None:
        with ib.span("Huffman"):
            launch = sum_dc_differences[len(buffers.coded.scans), self.sum_threads]
            launch(located.differences, buffers.coded.scans)
        with ib.span("inverse DCT"):
            for size in buffers.idct_sizes:
                launch = kernel[len(buffers.runs), self.run_units]
                launch(
                    buffers.samples, located, buffers.coded, buffers.planes, buffers.steps, buffers.runs, size
                )

    def write_pixels(
        self, buffers: JpegBuffers, pixels: ib.Array, outputs: ib.Array, strips: ib.Array
    ) -> None:
        launch = warp_pixels.write_pixels[-(-len(strips) // warp_pixels.WARPS), 32 * warp_pixels.WARPS]
        launch(pixels, buffers.samples, buffers.planes, outputs, strips, buffers.channels, buffers.chroma)


CPU_CONFIG: JpegLaunchConfig = JpegSerialConfig()
GPU_CONFIG: JpegLaunchConfig = JpegParallelConfig()


def config_for(device: str) -> JpegLaunchConfig:
    return GPU_CONFIG if features_of(device).hardware_warps else CPU_CONFIG
