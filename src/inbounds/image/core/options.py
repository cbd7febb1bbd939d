"""The decoding options that apply to every file of a batch, as a record that kernels read."""

import enum
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.core.photometric import is_ycbcr

AUTO_REDUCE = -1
"""The value of `DecodeOptions.reduce` for `reduce="auto"`."""
MAX_REDUCE = 33
"""No image can be halved this often, so a greater `reduce` is clamped to it and gives the same error."""
ALL_LAYERS = 65535
"""No file has more quality layers than this."""


class ColorOverride(enum.IntEnum):
    """The public option `color`, by which the caller says what the components are."""

    AS_DECLARED = 0
    RGB = 1
    YCBCR = 2


class ContainerOptions(NamedTuple):
    """The public options that concern DICOM and TIFF files, and PNG's frames and palettes."""

    frame: int | None = None
    stored: bool = False
    rescale: bool = False
    display: bool = False
    keeps_depth: bool = False
    """If true, PNG's grey of under 8 bits is not scaled, even without `stored`. Only the loader sets it."""


@ib.struct
class DecodeOptions(Record):
    only_describe: bool
    """If true, parsing stops once it has what `ImageInfo` needs."""
    planar: bool
    """If true, the output is a plane for each component, as it is coded."""
    partial: bool
    fuse: bool
    reduce: int
    min_height: int
    min_width: int
    """With `AUTO_REDUCE`, a reduction must leave at least `min_height` by `min_width`."""
    layers: int
    color: int
    """A `ColorOverride`."""
    max_bytes: int
    max_tiles: int
    max_code_blocks: int
    max_box_depth: int
    to_rewrite: bool = False
    """If true, planning keeps the precincts of every tile, so that an encoder can write the packets again."""
    label: int = 0
    """The `ColorLabel` that a container gives the files."""
    strip_width: int = 0
    strip_height: int = 0
    """A strip is the rectangle that is a decoder's unit of work. `as_record` fills in its size."""

    def reduction(self, levels: int, height: int, width: int) -> int:
        """Return how often to halve a region of this size, in an image that allows `levels` halvings."""
        if self.reduce != AUTO_REDUCE:
            return self.reduce
        reduce = levels
        while reduce and (height >> reduce < self.min_height or width >> reduce < self.min_width):
            reduce -= 1
        return reduce

    def wants_rgb(self, evidence: int) -> bool:
        """Return whether to convert the first three channels from YCbCr, given a file's `ColorEvidence`."""
        if self.color == ColorOverride.AS_DECLARED:
            return is_ycbcr(evidence, self.label) and not self.planar
        return self.color == ColorOverride.YCBCR and not self.planar


def as_record(options: DecodeOptions, strip_size: tuple[int, int] = (0, 0)) -> ib.Array:
    """Return the options as an array of one record, which is quicker to pass to a kernel than a struct."""
    return np.array([(*tuple(vars(options).values())[:-2], *strip_size)], DecodeOptions.dtype)
