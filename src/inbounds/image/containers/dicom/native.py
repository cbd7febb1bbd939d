"""Reads native (uncompressed) pixel data (PS3.5 8.1.1)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.image.containers.dicom.columns import Indices, groups_of
from inbounds.image.containers.dicom.pixel_format import PixelModule
from inbounds.image.containers.dicom.source import Sources, new_buffer

_FULL_CHROMA = [0, 2, 3, 1, 2, 3]  # Two pixels in 4:2:2 are stored as Y, Y, Cb, Cr.


class NativeLayout(NamedTuple):
    """How the samples of uncompressed frames are arranged in the pixel data."""

    header: PixelModule
    is_float: bool
    swapped_bytes: int
    """The size of the words whose bytes are in big-endian order, or 1 if there are none."""
    is_planar: bool
    is_subsampled: bool
    """Whether each two pixels of a row share their chroma (4:2:2)."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the samples that `unpack` gives."""
        size = self.header.allocated // 8
        return np.dtype(f"{'f' if self.is_float else 'ui'[self.header.signed]}{size}" if size else "u1")

    @property
    def frame_bits(self) -> int:
        header = self.header
        return header.rows * header.columns * (2 if self.is_subsampled else header.samples) * header.allocated

    def size(self, frames: int) -> int:
        return -(-frames * self.frame_bits // 8)

    def frames_in(self, size: int, is_whole: bool, declared: int) -> int:
        """How many frames so many bytes hold. A last one that is cut counts only if it was declared."""
        needed = self.size(declared)
        if size < needed:
            return -(-8 * size // self.frame_bits)
        return 8 * size // self.frame_bits if is_whole and size > needed + needed % 2 else declared

    @property
    def is_plain(self) -> bool:
        """Whether the stored bytes already are interleaved samples."""
        is_packed = self.header.allocated < 8 or self.is_subsampled
        return not (is_packed or self.is_planar or self.swapped_bytes > 1)

    def read(
        self, sources: Sources, files: Indices, starts: Indices, sizes: Indices, numbers: Indices, device: str
    ) -> NDArray[Any]:
        """Read a frame of each file, whose pixel data has some start and size, as a row of samples.

        The samples have all their allocated bits, and are 0 where they are missing. If the layout `is_plain`,
        they are in memory that `device` can upload.
        """
        # Frames are not padded, so one may start inside a byte or a swapped word.
        words, skipped = np.divmod(numbers * self.frame_bits, 8 * self.swapped_bytes)
        offsets = np.minimum(words * self.swapped_bytes, sizes)
        width = -(-(int(skipped.max()) + self.frame_bits) // (8 * self.swapped_bytes)) * self.swapped_bytes
        buffer = new_buffer(len(files) * width, device if self.is_plain else "cpu")[: len(files) * width]
        rows, lengths = np.asarray(buffer).reshape(-1, width), np.minimum(sizes - offsets, width)
        rows[lengths < width] = 0
        sources.read_into(buffer, np.arange(len(files)) * width, files, starts + offsets, lengths)
        return self._unpack(rows, skipped)

    def _unpack(self, rows: ib.Array, skipped: Indices) -> NDArray[Any]:
        if self.swapped_bytes > 1:
            rows.view(f"u{self.swapped_bytes}").byteswap(inplace=True)
        samples = (
            np.unpackbits(rows, 1, bitorder="little") if self.header.allocated == 1 else rows.view(self.dtype)
        )
        if samples.shape[1] > (count := self.frame_bits // self.header.allocated):
            padded, samples = samples, np.empty((len(rows), count), self.dtype)
            for first, at in groups_of(skipped // self.header.allocated):
                samples[at] = padded[at, first : first + count]
        if self.is_subsampled:
            samples = samples.reshape(len(rows), -1, 4)[..., _FULL_CHROMA]
        elif self.is_planar:
            samples = samples.reshape(len(rows), self.header.samples, -1).swapaxes(1, 2)
        return np.ascontiguousarray(samples).reshape(len(rows), -1)
