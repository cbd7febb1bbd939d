"""What the caller wants of every file in a batch."""

import enum

import numpy as np

import inbounds as ib
from inbounds.image.core.photometric import is_ycbcr
from inbounds.image.core.record import Record

AUTO_REDUCE = -1
MAX_REDUCE = 33
"""No image can be halved this often, so a greater `reduce` is clamped to it and gives the same error."""
ALL_LAYERS = 65535
"""No file has more quality layers than this."""


class ColorOverride(enum.IntEnum):
    AS_DECLARED = 0
    RGB = 1
    YCBCR = 2


@ib.struct
class DecodeOptions(Record):
    only_describe: bool
    planar: bool
    """A plane per component, as coded."""
    partial: bool
    fuse: bool
    reduce: int
    least_height: int
    least_width: int
    """With `AUTO_REDUCE`, the size that a reduction must leave."""
    layers: int
    color: int
    max_bytes: int
    max_tiles: int
    max_code_blocks: int
    max_box_depth: int
    to_rewrite: bool = False
    """Planning keeps the precincts of every tile, so that the packets can be written again."""
    label: int = 0
    """The `Label` that a container gives the files."""
    strip_width: int = 0
    strip_height: int = 0
    """The rectangle of a decoder's unit of work, which `as_record` fills in."""

    def reduction(self, levels: int, height: int, width: int) -> int:
        """That of a region of this size, in an image with so many levels."""
        if self.reduce != AUTO_REDUCE:
            return self.reduce
        reduce = levels
        while reduce and (height >> reduce < self.least_height or width >> reduce < self.least_width):
            reduce -= 1
        return reduce

    def wants_rgb(self, evidence: int) -> bool:
        """Whether the first three channels of a file with this `Evidence` are to be converted from YCbCr."""
        if self.color == ColorOverride.AS_DECLARED:
            return is_ycbcr(evidence, self.label) and not self.planar
        return self.color == ColorOverride.YCBCR and not self.planar


def as_record(options: DecodeOptions, strip_size: tuple[int, int] = (0, 0)) -> ib.Array:
    """An array of one, which is quicker to pass to a kernel than the fields are."""
    return np.array([(*tuple(vars(options).values())[:-2], *strip_size)], DecodeOptions.dtype)
