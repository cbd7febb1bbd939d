"""Rate control: HTJ2K is encoded at one step after another, and Part 1 is encoded once and truncated."""

import math
from collections.abc import Callable

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder import secant_search
from inbounds.image.codecs.jpeg2000.encoder.block_coder import BlockCoder
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.quantisation import synthesis_gains
from inbounds.image.codecs.jpeg2000.encoder.secant_search import SecantSearch
from inbounds.image.codecs.jpeg2000.encoder.truncation import HullSegment, assign_layers, sort_hull_segments
from inbounds.image.codecs.jpeg2000.encoder.writer import ChunkWriter
from inbounds.image.core.encoder_input import ImageGroup
from inbounds.image.pixels.psnr import psnr_of

_FINEST = 4  # The finest step is 2^-4 of a sample's unit, at which hardly any sample changes.
_COARSEST = 8  # At 2^8 times the range, even the deepest sub-bands quantise to nothing.
_MIN_LAYER_FRACTION = 2.0**-10  # The first layer has at least this fraction of the bytes.
# The squared error in R, G and B that an error of 1 in each component leaves, after the ICT and the RCT.
_COLOR_WEIGHTS = {False: (3.0, 3.258, 2.476, 1.0), True: (3.0, 0.6875, 0.6875, 1.0)}


def step_for_truncation(options: Jpeg2000EncodeOptions, bits: int) -> float:
    """Return a quantisation step that leaves Part 1 a few more passes than the target needs."""
    if options.psnr is None:
        return 2.0 ** -(bits + 2)
    return max(float(10 ** (-options.psnr / 20)) / 2, 2.0 ** -(bits + _FINEST))


class RateTarget:
    """The size or quality that some images are to meet. A *setting* is the logarithm of how much is kept."""

    def __init__(self, options: Jpeg2000EncodeOptions, group: ImageGroup, members: ib.Array) -> None:
        self._options, self._group, self._members = options, group, members
        self.pixels = group.shapes[members, :2].prod(axis=1)
        self._sign = 1 if options.psnr is None else -1

    def meet(
        self,
        guesses: ib.Array,
        least: ib.Array | float,
        most: ib.Array | float,
        files_at: Callable[[list[int], ib.Array], list[bytes]],
    ) -> list[bytes]:
        """Search for files that meet the target.

        `files_at` encodes some of the images, at a setting for each.
        """
        options, sign, chosen = self._options, self._sign, [b""] * len(self._members)
        slope = secant_search.SIZE_SLOPE if options.psnr is None else secant_search.QUALITY_SLOPE
        rows = np.transpose(np.broadcast_arrays(guesses, least, most)).tolist()
        searches = [
            SecantSearch(sign * x, min(sign * low, sign * high), max(sign * low, sign * high), slope)
            for x, low, high in rows
        ]
        while active := [number for number, each in enumerate(searches) if not each.is_done]:
            files = files_at(active, sign * np.array([searches[number].x for number in active]))
            for number, file, (miss, shortfall) in zip(
                active, files, self._measure_misses(active, files), strict=True
            ):
                if searches[number].record(miss):
                    chosen[number] = file
                if searches[number].is_done and not chosen[number]:
                    raise self._group.error(self._members[number], shortfall)
        return chosen

    def _measure_misses(self, numbers: list[int], files: list[bytes]) -> list[tuple[float, str]]:
        """Return each file's miss, and the error message to use if no setting does better."""
        bpp, psnr = self._options.bpp, self._options.psnr
        if psnr is not None:
            return [
                (
                    secant_search.quality_miss(got, psnr),
                    f"lossy coding reaches {got:.1f} dB, not psnr={psnr}; lossless is exact",
                )
                for got in psnr_of(files, self._group, self._members[numbers])
            ]
        return [
            (
                secant_search.size_miss(len(file), room),
                f"bpp={bpp} allows {int(room)} bytes, but the least is {len(file)}",
            )
            for file, room in zip(files, (self.pixels[numbers] * (bpp or 0) / 8).tolist(), strict=True)
        ]


def search_steps(
    options: Jpeg2000EncodeOptions,
    group: ImageGroup,
    members: ib.Array,
    encode: Callable[[ib.Array, list[float]], list[bytes]],
) -> list[bytes]:
    """Search for each image's quantisation step. `encode` takes images, and a step for each."""
    guess = options.psnr / 6 - 2 if options.psnr is not None else 5 + math.log2(options.bpp or 1)
    return RateTarget(options, group, members).meet(
        np.full(len(members), guess),
        -_COARSEST,
        group.bits + _FINEST,
        lambda numbers, settings: encode(members[numbers], (2.0**-settings).tolist()),
    )


class PassTruncator:
    """Writes a chunk's Part 1 files with a budget of bytes for the blocks of each."""

    def __init__(
        self,
        writer: ChunkWriter,
        coder: BlockCoder,
        first_blocks: ib.Array,
        options: Jpeg2000EncodeOptions,
        has_mct: bool,
    ) -> None:
        self._writer, self._options = writer, options
        self._ranges = np.append(first_blocks, len(coder.tasks))
        self._segments = np.empty(len(coder.pass_lengths), HullSegment.dtype)
        self._counts = np.empty(len(first_blocks), np.int64)
        self._taken = np.empty(len(coder.tasks), np.uint8)
        self._wholes = np.add.reduceat(coder.coded["length"], first_blocks, dtype=np.int64)
        self._budgets = np.full(len(first_blocks), math.inf)

        levels = np.minimum(np.arange(options.levels + 1, 0, -1), options.levels)
        # With quantisation, the step sizes already equalise the sub-bands' weights.
        bands = synthesis_gains(True)[levels] if options.is_reversible else np.ones((len(levels), 4))
        components = np.array(_COLOR_WEIGHTS[options.is_reversible] if has_mct else [1.0])
        with ib.span("truncation"):
            launch = sort_hull_segments.forall(len(first_blocks))
            launch(
                self._segments, self._counts, coder.gains, writer.contents, self._ranges, bands, components
            )

    def files(self) -> list[bytes]:
        """Write the files.

        Each layer has about twice the bytes of the one before, or less if there are many.
        """
        layers = self._options.layers
        shares = max(0.5, _MIN_LAYER_FRACTION ** (1 / layers)) ** np.arange(layers - 1, -1, -1)
        budgets = np.outer(np.minimum(self._budgets, self._wholes), shares)
        budgets[:, -1] = np.minimum(self._budgets, 2.0**62)
        with ib.span("truncation"):
            blocks, launch = self._writer.contents.blocks, assign_layers.forall(len(budgets))
            launch(blocks, self._taken, self._segments, self._counts, self._ranges, budgets.astype(np.int64))
        return self._writer.fill(self._writer.allocate_outputs())

    def meet(self, target: RateTarget) -> list[bytes]:
        def files_at(numbers: list[int], settings: ib.Array) -> list[bytes]:
            self._budgets[:] = 0
            self._budgets[numbers] = 2.0**settings
            files = self.files()
            return [files[number] for number in numbers]

        guesses = target.pixels * self._options.bpp / 8 if self._options.bpp else self._wholes / 8 + 1
        return target.meet(
            np.log2(guesses), 0, np.log2(2 * self._wholes + 4 * np.diff(self._ranges)), files_at
        )
