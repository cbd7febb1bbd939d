"""What a file's chunks say, and where the rows of its passes lie once its image data is inflated."""

import enum

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_div
from inbounds.compression.chunk import ChunkArrays
from inbounds.image.codecs.raster import RasterChunk

_ADAM7_PASSES = 7
_PASS_GRIDS = ib.table(
    [
        (0, 0, 8, 8),
        (4, 0, 8, 8),
        (0, 4, 4, 8),
        (2, 0, 4, 4),
        (0, 2, 2, 4),
        (1, 0, 2, 2),
        (0, 1, 1, 2),
        (0, 0, 1, 1),
    ]
)
"""The `x0`, `y0`, `dx` and `dy` of each pass of Adam7, and then of an image that is not interlaced."""


class ColorType(enum.IntEnum):
    GREY = 0
    RGB = 2
    PALETTE = 3
    GREY_ALPHA = 4
    RGB_ALPHA = 6


@ib.struct
class PngHeader(Record):
    """Offsets are in the file. That of a chunk's data is 0 if there is no such chunk."""

    width: int = 0
    height: int = 0
    depth: int = 0
    color_type: int = 0
    components: int = 0
    """The samples of a stored pixel."""
    channels: int = 0
    """The samples of a decoded pixel."""
    frames: int = 1
    palette_at: int = 0
    palette_entries: int = 0
    transparency_at: int = 0
    transparency_bytes: int = 0
    key: int = -1
    """The bytes of the transparent grey or RGB pixel, as a big-endian number, or -1."""
    first_idat: int = 0
    idat_count: int = 0
    idat_bytes: int = 0
    end: int = 0
    """Where the image data ends. Errors that belong to no byte of it are reported there."""
    shortage: int = 0
    """The error code for image data that ends too early."""
    filtered_bytes: int = 0
    """The rows of all passes, with their filter types."""
    table: int = 0
    """The row of the chunk's lookup tables, if the image `has_table`."""
    is_interlaced: bool = False
    is_irregular: bool = False
    """Whether an IDAT chunk is cut or may be missing, so that only the Adler-32 can vouch for the data."""
    is_expanded: bool = False
    """Whether the palette and the transparency are applied, and shallow grey is scaled to 8 bits."""
    is_direct: bool = False
    """Whether the unfiltered rows are those of the decoded image, but for the order of bytes.

    They are then written to the image. Otherwise they are unfiltered in place, and expanded afterwards.
    """
    has_table: bool = False
    """Whether each decoded pixel is looked up by the stored one."""

    @property
    def pixel_bytes(self) -> int:
        """How far to the left a filter looks."""
        return max(self.components * self.depth >> 3, 1)

    @property
    def swap(self) -> int:
        """The XOR with this turns the position of a stored byte into that of a decoded one."""
        return self.depth >> 4


@ib.struct
class Pass:
    """The pixels at (x0 + column * dx, y0 + row * dy). `advance` must be called first."""

    count: int = 0
    x0: int = 0
    y0: int = 0
    dx: int = 1
    dy: int = 1
    columns: int = 0
    rows: int = 0
    start: int = 0
    stride: int = 1
    """Each row takes `stride` bytes from `start` on, of which the first is its filter type."""

    @property
    def end(self) -> int:
        return self.start + self.rows * self.stride

    def advance(self, header: PngHeader) -> bool:
        """Move to the next pass, which may have no rows. Return False if there is none."""
        if self.count >= (_ADAM7_PASSES if header.is_interlaced else 1):
            return False
        grid = _PASS_GRIDS[self.count if header.is_interlaced else _ADAM7_PASSES]
        self.count, self.start = self.count + 1, self.end
        self.x0, self.y0, self.dx, self.dy = grid[0], grid[1], grid[2], grid[3]
        self.columns = ceil_div(header.width - self.x0, self.dx)
        self.rows = ceil_div(header.height - self.y0, self.dy) if self.columns else 0
        self.stride = 1 + (self.columns * header.components * header.depth + 7 >> 3)
        return True

    def rows_in(self, size: int) -> int:
        """Return how many of the rows are whole in the first `size` inflated bytes."""
        return min(max(size - self.start, 0) // self.stride, self.rows)


@ib.struct
class PngChunk:
    """The argument of the kernels that follow inflation."""

    raster: RasterChunk
    """Its `samples` are bytes, so that one variant of each kernel serves all depths."""
    inflated: ChunkArrays
    headers: ib.Array

    def filtered_rows(self, index: int, each: Pass) -> ib.Array:
        """Return the rows of a pass that were inflated whole, each with its filter type."""
        data, rows = self.inflated.target(index), each.rows_in(self.inflated.outcomes[index].size)
        return data[min(each.start, len(data)) :][: rows * each.stride].reshape((rows, each.stride))

    def image_rows(self, index: int, header: PngHeader) -> ib.Array:
        """Return the bytes of each row of the decoded image."""
        row_bytes = header.width * header.channels << header.swap
        image = self.raster.samples[self.raster.image_offset(index) :]
        return image[: header.height * row_bytes].reshape((header.height, row_bytes))
