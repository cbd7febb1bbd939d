"""The layout of a tile's decompressed bytes."""

import inbounds as ib
from inbounds.batching.rounding import ceil_div
from inbounds.image.core.shape import OutputShape


@ib.struct
class Packing:
    """Samples follow one another from the top bit of a byte, and each stored row starts a new byte.

    With subsampled chroma, a stored row serves `down` rows of pixels. It consists of data units, each of
    which has the luma of `down` by `across` pixels and then their Cb and Cr.
    """

    bits: int
    down: int = 1
    across: int = 1

    @property
    def is_subsampled(self) -> bool:
        return self.down * self.across > 1

    def row_bytes(self, shape: OutputShape) -> int:
        """Return the size of a stored row."""
        samples = shape.width * shape.channels
        if self.is_subsampled:
            samples = ceil_div(shape.width, self.across) * (self.down * self.across + 2)
        return ceil_div(samples * self.bits, 8)

    def stored_rows(self, height: int) -> int:
        return ceil_div(height, self.down)

    def index_in_unit_row(self, y: int, x: int, channel: int) -> int:
        """Return which sample of its stored row a pixel's channel has, if the chroma is subsampled."""
        (unit, column), luma = divmod(x, self.across), self.down * self.across
        return unit * (luma + 2) + (luma + channel - 1 if channel else y % self.down * self.across + column)
