"""What the caller wants of every file in a batch."""

import enum

import inbounds as ib
from inbounds.image.record import Record

AUTO_REDUCE = -1


class Colour(enum.IntEnum):
    AS_DECLARED = 0
    RGB = 1
    YCBCR = 2


@ib.struct
class Request(Record):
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
    colour: int
    max_bytes: int
    max_tiles: int
    max_code_blocks: int
    max_box_depth: int
    strip_width: int
    strip_height: int
