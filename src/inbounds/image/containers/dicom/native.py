"""Reads native (uncompressed) pixel data."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

from inbounds.image.containers.dicom.parsing import PixelElement
from inbounds.image.containers.dicom.pixel_format import PixelModule
from inbounds.image.io.source import ByteSource

_WORD_BITS = 16


class NativeLayout(NamedTuple):
    """How the samples of uncompressed frames are arranged in the pixel data."""

    header: PixelModule
    syntax: uid.UID
    planar: int
    is_subsampled: bool
    """Whether each two pixels of a row share their chroma (4:2:2)."""

    @property
    def frame_bits(self) -> int:
        header = self.header
        return header.rows * header.columns * (2 if self.is_subsampled else header.samples) * header.allocated

    def size(self, frames: int) -> int:
        return -(-frames * self.frame_bits // 8)

    def frames_in(self, pixels: PixelElement, declared: int) -> int:
        """How many frames the pixel data has. A last one that is cut counts only if it was declared."""
        needed = self.size(declared)
        if pixels.size < needed:
            return -(-8 * pixels.size // self.frame_bits)
        has_surplus = pixels.size == pixels.length > needed + needed % 2
        return 8 * pixels.size // self.frame_bits if has_surplus else declared

    def read(
        self, source: ByteSource, pixels: PixelElement, numbers: Iterable[int]
    ) -> dict[int, NDArray[Any]]:
        """Read some frames as arrays (rows, columns, samples), with all of each sample's allocated bits."""
        frames: dict[int, NDArray[Any]] = {}
        # Frames are not padded, so only every `step`th one starts on a 16-bit word.
        step = _WORD_BITS // math.gcd(self.frame_bits, _WORD_BITS)
        ranked = enumerate(sorted(set(numbers)))
        for _, members in itertools.groupby(ranked, lambda each: each[1] - each[0]):
            run = [number for _, number in members]
            first = run[0] - run[0] % step
            skipped = run[0] - first
            decoded = self._read_run(source, pixels, first, skipped + len(run))[skipped:]
            frames.update(zip(run, decoded.copy() if skipped else decoded, strict=True))
        return frames

    def _read_run(self, source: ByteSource, pixels: PixelElement, first: int, count: int) -> NDArray[Any]:
        header, start, size = self.header, self.size(first), self.size(count)
        size += size % 2
        data = source.read(pixels.start + start, min(size, pixels.size - start)).ljust(size, b"\0")
        options: dict[str, Any] = {
            "rows": header.rows,
            "columns": header.columns,
            "samples_per_pixel": header.samples,
            "number_of_frames": count,
            "bits_allocated": header.allocated,
            "bits_stored": header.allocated,
            "pixel_representation": int(header.signed),
            # pydicom uses this label only to decide whether to expand the chroma.
            "photometric_interpretation": "YBR_FULL_422" if self.is_subsampled else "MONOCHROME2",
            "planar_configuration": self.planar,
            "pixel_keyword": pixels.keyword,
            "pixel_vr": pixels.vr or "OW",
        }
        samples, _ = get_decoder(self.syntax).as_array(data, raw=True, validate=False, **options)
        samples = np.ascontiguousarray(samples, samples.dtype.newbyteorder("="))
        return samples.reshape(count, header.rows, header.columns, header.samples)
