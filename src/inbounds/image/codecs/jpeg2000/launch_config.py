"""JPEG 2000's launch configurations: which kernels a device runs, and in what grids."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import CPU_CHUNK, CPU_ENCODER_CHUNK
from inbounds.batching.features import features_of
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.ht import cleanup_serial, cleanup_warp
from inbounds.image.codecs.jpeg2000.part1.block_decoder import decode_planes
from inbounds.image.codecs.jpeg2000.part1.dequantisation import dequantise_planes
from inbounds.image.codecs.jpeg2000.pixels import write_outputs
from inbounds.image.codecs.jpeg2000.wavelet import serial as serial_wavelet
from inbounds.image.codecs.jpeg2000.wavelet import warp as warp_wavelet


@dataclass
class Jpeg2000Buffers:
    """A chunk's bytes and descriptor tables on the device."""

    device: str
    totals: list[int]
    """The chunk's total for each `Section`."""
    blocks: ib.Array
    levels: ib.Array
    outputs: ib.Array
    strips: ib.Array
    damage: ib.Array
    """For each file, the least `start` of an invalid code-block."""
    data: ib.Array
    planes: ib.Array = None
    """The scratch words of the Part 1 blocks."""
    is_partial: bool = False


class Jpeg2000LaunchConfig(ABC):
    """The kernels and work sizes that decode and encode JPEG 2000 on one kind of device."""

    strip_size: tuple[int, int]
    lanes: int
    """The number of threads that share a code-block."""
    output_threads: int
    chunk_bytes: int
    """The most input bytes in a chunk of more than one file."""
    chunk_scratch: int
    """The most bytes of tables and coefficients in a chunk of more than one file."""
    chunks_in_flight: int
    encoder_scratch: int
    encoder_chunks: int
    """The most scratch bytes in one of the encoder's chunks, and how many chunks it keeps in flight."""
    part_1_threads: int
    part_1_warps: int
    """How many warps per multiprocessor share a chunk's Part 1 blocks."""
    code_blocks_per_block: int
    """How many code-blocks a thread block dequantises or compacts."""

    @abstractmethod
    def decode_ht_cleanup(self, buffers: Jpeg2000Buffers, coefficients: ib.Array) -> None:
        """Decode the cleanup pass of every HT code-block into coefficients."""

    @abstractmethod
    def inverse_dwt(self, buffers: Jpeg2000Buffers, coefficients: ib.Array, strips: ib.Array) -> None:
        """Synthesise these strips of a wavelet level."""

    @abstractmethod
    def inverse_dwt_to_pixels(
        self,
        buffers: Jpeg2000Buffers,
        coefficients: ib.Array,
        strips: ib.Array,
        pixels: ib.Array,
        channels: int,
    ) -> None:
        """Synthesise these strips of the last level, and write their pixels."""

    def part_1_grid(self, count: int, device: str) -> tuple[tuple[int, int], int]:
        """Return the grid for `count` Part 1 blocks, and how many each warp takes, up to `lanes`."""
        return self._spread_over_warps(count, device, self.part_1_warps, self.part_1_threads)

    def _spread_over_warps(
        self, count: int, device: str, warps: int, threads: int
    ) -> tuple[tuple[int, int], int]:
        warps *= ib.device_info(device).multiprocessors
        per_warp = min(max(-(-count // warps), 1), self.lanes)
        per_block = per_warp * (threads // self.lanes)
        return (-(-count // per_block), threads), per_warp

    def decode_planes(self, buffers: Jpeg2000Buffers, order: ib.Array) -> None:
        buffers.planes = ib.empty(buffers.totals[Section.PLANES], np.uint32, buffers.device)
        if len(order):
            grid, per_warp = self.part_1_grid(len(order), buffers.device)
            decode_planes[grid](buffers.planes, buffers.damage, buffers.data, buffers.blocks, order, per_warp)

    def dequantise_planes(self, buffers: Jpeg2000Buffers, coefficients: ib.Array) -> None:
        launch = dequantise_planes[
            -(-len(buffers.blocks) // self.code_blocks_per_block), (self.lanes, self.code_blocks_per_block)
        ]
        launch(coefficients, buffers.planes, buffers.blocks)

    def write_outputs(
        self, buffers: Jpeg2000Buffers, coefficients: ib.Array, strips: ib.Array, pixels: ib.Array
    ) -> None:
        launch = write_outputs[len(strips), self.output_threads]
        launch(pixels, coefficients, buffers.outputs, strips, *self.strip_size)


class Jpeg2000SerialConfig(Jpeg2000LaunchConfig):
    """For devices without hardware warps: a thread takes a code-block or a strip."""

    strip_size = serial_wavelet.STRIP_WIDTH, serial_wavelet.STRIP_HEIGHT
    lanes = output_threads = part_1_threads = part_1_warps = code_blocks_per_block = 1
    chunk_bytes = chunk_scratch = CPU_CHUNK
    encoder_scratch = CPU_ENCODER_CHUNK
    chunks_in_flight = encoder_chunks = 1

    def decode_ht_cleanup(self, buffers: Jpeg2000Buffers, coefficients: ib.Array) -> None:
        cleanup_serial.decode_cleanup.forall(len(buffers.blocks))(
            coefficients, buffers.damage, buffers.data, buffers.blocks
        )

    def inverse_dwt(self, buffers: Jpeg2000Buffers, coefficients: ib.Array, strips: ib.Array) -> None:
        serial_wavelet.inverse_dwt.forall(len(strips))(coefficients, buffers.levels, strips)

    def inverse_dwt_to_pixels(
        self,
        buffers: Jpeg2000Buffers,
        coefficients: ib.Array,
        strips: ib.Array,
        pixels: ib.Array,
        channels: int,
    ) -> None:
        launch = serial_wavelet.inverse_dwt_to_pixels.forall(len(strips))
        launch(pixels, coefficients, buffers.levels, buffers.outputs, strips, channels)


class Jpeg2000WarpConfig(Jpeg2000LaunchConfig):
    """For devices with hardware warps: a warp takes a code-block or a strip."""

    strip_size = warp_wavelet.STRIP_WIDTH, warp_wavelet.STRIP_HEIGHT
    lanes = 32
    output_threads = 128
    part_1_threads = 64
    part_1_warps = 10
    code_blocks_per_block = 4
    chunk_bytes = 64 << 20
    chunk_scratch = 640 << 20
    chunks_in_flight = 3
    encoder_scratch = 960 << 20
    encoder_chunks = 2
    vlc_warps = 4
    """How many warps per multiprocessor share the MEL and VLC streams of a chunk's HT blocks."""

    def decode_ht_cleanup(self, buffers: Jpeg2000Buffers, coefficients: ib.Array) -> None:
        count, pairs = len(buffers.blocks), ib.empty(buffers.totals[Section.PAIRS], np.int32, buffers.device)
        grid, per_warp = self._spread_over_warps(
            count, buffers.device, self.vlc_warps, cleanup_warp.VLC_THREADS
        )
        cleanup_warp.decode_vlc[grid](pairs, buffers.data, buffers.blocks, per_warp)
        launch = cleanup_warp.decode_magsgn[warp_grid(count, cleanup_warp.MAGSGN_WARPS)]
        launch(coefficients, buffers.damage, pairs, buffers.data, buffers.blocks, buffers.is_partial)

    def inverse_dwt(self, buffers: Jpeg2000Buffers, coefficients: ib.Array, strips: ib.Array) -> None:
        launch = warp_wavelet.inverse_dwt[warp_grid(len(strips), warp_wavelet.WARPS)]
        launch(coefficients, buffers.levels, strips)

    def inverse_dwt_to_pixels(
        self,
        buffers: Jpeg2000Buffers,
        coefficients: ib.Array,
        strips: ib.Array,
        pixels: ib.Array,
        channels: int,
    ) -> None:
        launch = warp_wavelet.inverse_dwt_to_pixels[warp_grid(len(strips), warp_wavelet.WARPS)]
        launch(pixels, coefficients, buffers.levels, buffers.outputs, strips, channels)


def warp_grid(items: int, warps_per_block: int) -> tuple[int, int]:
    return -(-items // warps_per_block), 32 * warps_per_block


CPU_CONFIG: Jpeg2000LaunchConfig = Jpeg2000SerialConfig()
GPU_CONFIG: Jpeg2000LaunchConfig = Jpeg2000WarpConfig()


def config_for(device: str) -> Jpeg2000LaunchConfig:
    """Choose the launch configuration for a device by its features."""
    return GPU_CONFIG if features_of(device).hardware_warps else CPU_CONFIG
