"""The two forms of the device stages, and how each is launched."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.ht import cleanup_serial as serial_blocks
from inbounds.image.codecs.jpeg2000.ht import cleanup_warp as warp_blocks
from inbounds.image.codecs.jpeg2000.part1.block_decoder import decode_planes
from inbounds.image.codecs.jpeg2000.part1.dequantisation import assemble
from inbounds.image.codecs.jpeg2000.pixels import write_outputs
from inbounds.image.codecs.jpeg2000.wavelet import serial as serial_wavelet
from inbounds.image.codecs.jpeg2000.wavelet import warp as warp_wavelet
from inbounds.image.core.chunking import CPU_CHUNK, CPU_ENCODER_CHUNK


@dataclass
class Work:
    """A chunk's bytes and tables on the device."""

    device: str
    totals: list[int]
    """Indexed by `Section`."""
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


class Form(ABC):
    strip_size: tuple[int, int]
    lanes: int
    """The threads that share a code-block."""
    output_threads: int
    chunk_bytes: int
    """The most input in a chunk, unless it is one file."""
    chunk_scratch: int
    """Likewise, the most bytes of tables and coefficients."""
    chunks_in_flight: int
    encoder_scratch: int
    encoder_chunks: int
    """The last two again, for the encoder."""
    part_1_threads: int
    part_1_warps: int
    """For each multiprocessor, the warps over which a chunk's Part 1 blocks are spread."""
    assembly_blocks: int
    """The code-blocks that a block of threads assembles."""

    @abstractmethod
    def decode_blocks(self, work: Work, coefficients: ib.Array) -> None: ...

    @abstractmethod
    def invert_level(self, work: Work, coefficients: ib.Array, strips: ib.Array) -> None: ...

    @abstractmethod
    def invert_to_pixels(
        self, work: Work, coefficients: ib.Array, strips: ib.Array, pixels: ib.Array, channels: int
    ) -> None: ...

    def spread(self, count: int, device: str) -> tuple[tuple[int, int], int]:
        """The grid for so many Part 1 blocks, and how many each warp takes, which is at most `lanes`."""
        return self._spread(count, device, self.part_1_warps, self.part_1_threads)

    def _spread(self, count: int, device: str, warps: int, threads: int) -> tuple[tuple[int, int], int]:
        warps *= ib.device_info(device).multiprocessors
        per_warp = min(max(-(-count // warps), 1), self.lanes)
        per_block = per_warp * (threads // self.lanes)
        return (-(-count // per_block), threads), per_warp

    def decode_planes(self, work: Work, order: ib.Array) -> None:
        work.planes = ib.empty(work.totals[Section.PLANES], np.uint32, work.device)
        if len(order):
            grid, per_warp = self.spread(len(order), work.device)
            decode_planes[grid](work.planes, work.damage, work.data, work.blocks, order, per_warp)

    def assemble(self, work: Work, coefficients: ib.Array) -> None:
        launch = assemble[-(-len(work.blocks) // self.assembly_blocks), (self.lanes, self.assembly_blocks)]
        launch(coefficients, work.planes, work.blocks)

    def write_outputs(self, work: Work, coefficients: ib.Array, strips: ib.Array, pixels: ib.Array) -> None:
        launch = write_outputs[len(strips), self.output_threads]
        launch(pixels, coefficients, work.outputs, strips, *self.strip_size)


class SerialForm(Form):
    """A thread per code-block and per strip, for the CPU, where warp operations are slow."""

    strip_size = serial_wavelet.STRIP_WIDTH, serial_wavelet.STRIP_HEIGHT
    lanes = output_threads = part_1_threads = part_1_warps = assembly_blocks = 1
    chunk_bytes = chunk_scratch = CPU_CHUNK
    encoder_scratch = CPU_ENCODER_CHUNK
    chunks_in_flight = encoder_chunks = 1

    def decode_blocks(self, work: Work, coefficients: ib.Array) -> None:
        serial_blocks.decode_blocks.forall(len(work.blocks))(
            coefficients, work.damage, work.data, work.blocks
        )

    def invert_level(self, work: Work, coefficients: ib.Array, strips: ib.Array) -> None:
        serial_wavelet.invert_level.forall(len(strips))(coefficients, work.levels, strips)

    def invert_to_pixels(
        self, work: Work, coefficients: ib.Array, strips: ib.Array, pixels: ib.Array, channels: int
    ) -> None:
        launch = serial_wavelet.invert_to_pixels.forall(len(strips))
        launch(pixels, coefficients, work.levels, work.outputs, strips, channels)


class WarpForm(Form):
    """A warp per code-block and per strip, for the GPU."""

    strip_size = warp_wavelet.STRIP_WIDTH, warp_wavelet.STRIP_HEIGHT
    lanes = 32
    output_threads = 128
    part_1_threads = 64
    part_1_warps = 10
    assembly_blocks = 4
    chunk_bytes = 64 << 20
    chunk_scratch = 640 << 20
    chunks_in_flight = 3
    encoder_scratch = 960 << 20
    encoder_chunks = 2
    vlc_warps = 4
    """Like `part_1_warps`, for the MEL and VLC streams of HT blocks."""

    def decode_blocks(self, work: Work, coefficients: ib.Array) -> None:
        count, pairs = len(work.blocks), ib.empty(work.totals[Section.PAIRS], np.int32, work.device)
        grid, per_warp = self._spread(count, work.device, self.vlc_warps, warp_blocks.VLC_THREADS)
        warp_blocks.decode_vlc[grid](pairs, work.data, work.blocks, per_warp)
        launch = warp_blocks.decode_magsgn[warp_each(count, warp_blocks.MAGSGN_WARPS)]
        launch(coefficients, work.damage, pairs, work.data, work.blocks, work.is_partial)

    def invert_level(self, work: Work, coefficients: ib.Array, strips: ib.Array) -> None:
        launch = warp_wavelet.invert_level[warp_each(len(strips), warp_wavelet.WARPS)]
        launch(coefficients, work.levels, strips)

    def invert_to_pixels(
        self, work: Work, coefficients: ib.Array, strips: ib.Array, pixels: ib.Array, channels: int
    ) -> None:
        launch = warp_wavelet.invert_to_pixels[warp_each(len(strips), warp_wavelet.WARPS)]
        launch(pixels, coefficients, work.levels, work.outputs, strips, channels)


def warp_each(items: int, warps_per_block: int) -> tuple[int, int]:
    return -(-items // warps_per_block), 32 * warps_per_block


CPU_CONFIG: Form = SerialForm()
GPU_CONFIG: Form = WarpForm()


def config_for(device: str) -> Form:
    return CPU_CONFIG if device == "cpu" else GPU_CONFIG
