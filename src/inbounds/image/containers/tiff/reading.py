"""Fills the regions of one page. Each tile is read once, and its pixels are dropped once they are pasted."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.tiff.colours import Conversion, convert
from inbounds.image.containers.tiff.levels import Page, SlideLevel, holds_jpeg_2000
from inbounds.image.containers.tiff.pasting import Mosaic, paste
from inbounds.image.containers.tiff.source import TileSource
from inbounds.image.containers.tiff.windows import SPARE_BYTES, choose_windows, tile_ranges
from inbounds.image.core.arguments import Color, as_color
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files
from inbounds.image.core.error_codes import CommonError, cause_of
from inbounds.image.core.scheduler import own_stream
from inbounds.image.core.shape import dtype_of
from inbounds.image.core.staging import Uploader
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.errors import DecodeError, Kind
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.sparse import SparseFile
from inbounds.image.limits import Limits

_WORK_PER_BYTE = 16  # The bytes that may be parsed and decoded for each byte of the limit.
_SAMPLES_PER_CODE_BLOCK, _SPARE_CODE_BLOCKS = 4, 1024
_LEAST_SPARSE, _MOST_SPARSE_WINDOWS = 1 << 20, 4  # Each window of a sparse tile reads it for itself.
_MCU_ROWS = 16  # Some writers code the last strip up to the end of its last row of MCUs.


class Options(NamedTuple):
    device: str
    reduce: int
    color: Color
    partial: bool
    fill: int | None
    limits: Limits


class Reading:
    """Tiles are named by their places in `mosaic.tiles`, and the files of the batch are `windows`."""

    def __init__(
        self, source: TileSource, level: SlideLevel, name: str, page: Page, mosaic: Mosaic, options: Options
    ) -> None:
        self.source, self.level, self.name, self.page = source, level, name, page
        self.mosaic, self.options, self.samples = mosaic, options, level._storage.samples
        self.conversion = self.samples.conversion(as_color(options.color))
        self.pixel_bytes = mosaic.grid.tile_channels * self.samples.dtype.itemsize
        tile_bytes = level.tile_height * level.tile_width * self.pixel_bytes
        self.offsets, self.lengths = tile_ranges(page, mosaic.tiles, tile_bytes, source.size)
        self.is_blank = (self.offsets == 0) | (self.lengths == 0)
        (stored,) = (~self.is_blank).nonzero()
        self.present = self.lengths.clip(0, (source.size - self.offsets).clip(0))
        """The bytes that the file has of each tile."""
        most_pixels = options.limits.decoded_bytes // self.pixel_bytes
        self.windows = choose_windows(mosaic, stored, self.present[stored], most_pixels)
        self.errors: dict[int, DecodeError] = {}
        self.factors: ib.Array | None = None

    def survey(self) -> Batch:
        """Read the tiles and their headers."""
        device, reduce, color, partial, *_ = self.options
        regions: Any = None
        if not self.windows.are_whole:  # Only the headers tell whether a plane is subsampled.
            regions = self._stream_regions if self.samples.chroma_subsampling else self._stream_regions(None)
        batch = parse_headers(
            self._read(),
            device,
            self._limits_of_a_tile(),
            reduce,
            regions,
            color=None if self.samples.is_planar else color,
            partial=partial,
            spec=StreamSpec(
                label=self.samples.label,
                options={"tables": self.page.tables, "replicate_chroma": holds_jpeg_2000(self.level)},
            ),
        )
        self._refuse_misfits(batch)
        self._note_errors(batch)
        return batch

    def _full_extents(self) -> ib.Array:
        """The size of the part of the image that each window's tile covers, before any reduction."""
        level, places = self.level, self.mosaic.grid.places(self.mosaic.tiles[self.windows.tiles])
        tile = np.array([level.tile_height, level.tile_width])
        return np.minimum(tile, np.array(level.shape[:2]) - places * tile)

    def _subsampling(self, sizes: ib.Array | None) -> ib.Array | None:
        """The subsampling factors of each window's tile, given the sizes of the streams. None means all 1.

        Writers leave the tag at its default over full planes too, so a stream's size must bear it out.
        """
        if sizes is None or self.samples.chroma_subsampling is None:
            return None
        factors, extents = np.array(self.samples.chroma_subsampling), self._full_extents()
        nominal = -(-np.array([self.level.tile_height, self.level.tile_width]) // factors)
        planes = self.mosaic.tiles[self.windows.tiles] // self.mosaic.grid.counts.prod()
        is_small = (sizes <= (nominal[0] + -nominal[0] % _MCU_ROWS, nominal[1])).all(axis=1)
        is_unpadded = (sizes == extents).all(axis=1) & (sizes != nominal).any(axis=1)
        is_subsampled = np.isin(planes, (1, 2)) & is_small & ~is_unpadded
        return np.where(is_subsampled[:, None], factors, 1) if is_subsampled.any() else None

    def _stream_boxes(self, factors: ib.Array | None) -> tuple[ib.Array, ib.Array]:
        """The windows and their tiles' full extents, counted in the samples of their streams."""
        boxes, extents = self.windows.boxes, self._full_extents()
        if factors is None:
            return boxes, extents
        return np.hstack([boxes[:, :2] // factors, -(-boxes[:, 2:] // factors)]), -(-extents // factors)

    def _stream_regions(self, sizes: ib.Array | None) -> ib.Array:
        """The region to decode of each stream, before the reduction."""
        boxes, extents = self._stream_boxes(self._subsampling(sizes))
        return np.minimum(boxes << self.options.reduce, np.hstack([extents, extents]))

    def _read(self) -> list[Any]:
        """The coded data of each window. Tiles that start at one byte, as blank ones often do, share it."""
        tiles, boxes, limit = self.windows.tiles, self.windows.boxes, self.options.limits.decoded_bytes
        offsets, ranges, uses = np.unique(self.offsets[tiles], return_inverse=True, return_counts=True)
        lengths = np.zeros_like(offsets)
        np.maximum.at(lengths, ranges, self.present[tiles])
        if lengths.sum() > 2 * self.source.size + SPARE_BYTES:
            raise self.source.error("damaged", f"the tiles of {self.name} overlap in the file")
        may_skip = holds_jpeg_2000(self.level) and not self.windows.are_whole
        is_sparse = may_skip & (lengths >= _LEAST_SPARSE) & (uses <= _MOST_SPARSE_WINDOWS)
        sizes, lengths = lengths, np.where(is_sparse, 0, lengths)
        coded, pixels = lengths.sum(), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, dtype=np.float64).sum()
        work = lengths[ranges].sum(dtype=np.float64) + pixels * self.pixel_bytes
        if coded > limit + SPARE_BYTES or work > _WORK_PER_BYTE * limit + SPARE_BYTES:
            found = f"the tiles of {self.name} that are needed hold too much coded data"
            raise self.source.error("unsupported", f"{found}: the limit is {limit:,} decoded bytes")
        files: list[Any] = list(map(self.source.read(offsets, lengths).__getitem__, ranges.tolist()))
        for index in is_sparse[ranges].nonzero()[0].tolist():
            files[index] = SparseFile(
                self.source.byte_source, int(offsets[ranges[index]]), int(sizes[ranges[index]])
            )
        return files

    def _limits_of_a_tile(self) -> Limits:
        """Each has its share of the call's code-blocks, or if that is more, all that its size could need."""
        limits, level = self.options.limits, self.level
        samples = level.tile_height * level.tile_width * self.mosaic.grid.tile_channels
        share = limits.code_blocks // max(len(self.windows.tiles), 1)
        needed = samples // _SAMPLES_PER_CODE_BLOCK + _SPARE_CODE_BLOCKS
        return dataclasses.replace(limits, code_blocks=min(limits.code_blocks, max(share, needed)))

    def _refuse_misfits(self, batch: Batch) -> None:
        """A tile at the edge may stop where the image does."""
        level, shapes = self.level, batch.shapes
        sizes, is_described = batch.sizes()
        self.factors = self._subsampling(sizes)
        boxes, extents = self._stream_boxes(self.factors)
        most = level.tile_height + -level.tile_height % _MCU_ROWS, level.tile_width
        is_wrong = is_described & ((sizes < extents) | (sizes > most)).any(axis=1)
        channels, dtype = self.mosaic.grid.tile_channels, self.samples.dtype
        covers = (np.stack([shapes["height"], shapes["width"]], axis=1) >= boxes[:, 2:] - boxes[:, :2]).all(1)
        fits = covers & (shapes["channels"] == channels) & (shapes["itemsize"] <= dtype.itemsize)
        for index in (is_wrong | (~fits & (batch.error_codes == 0))).nonzero()[0].tolist():
            shape = shapes[index]
            found = "an image of {} by {}".format(*sizes[index].tolist())
            if not batch.error_codes[index]:
                found = f"{dtype_of(shape)} of shape {(*sizes[index].tolist(), int(shape['channels']))}"
            listed = f"{dtype} of shape {(level.tile_height, level.tile_width, channels)}"
            self._fail(int(self.windows.tiles[index]), "damaged", f"it holds {found}, not {listed}", 0)
            batch.error_codes[index] = CommonError.REGION

    def _note_errors(self, batch: Batch) -> None:
        if batch.job.files.changed:
            raise FileChangedError(self.source.name or "the slide")
        for index in batch.error_codes.nonzero()[0].tolist():
            tile, error = int(self.windows.tiles[index]), batch.job.error(index)
            if self.present[tile] < self.lengths[tile] and error.kind != "request":
                self._fail(tile, "truncated", "the file ends before the tile does", int(self.present[tile]))
            elif batch.error_codes[index] in (CommonError.UNKNOWN_FORMAT, CommonError.HTML):
                self._fail(tile, "damaged", cause_of(CommonError.UNKNOWN_FORMAT), 0)
            else:
                self._fail(tile, error.kind, error.cause, error.offset or 0)

    def _fail(self, tile: int, kind: Kind, cause: str, offset: int) -> None:
        """A tile's first failure is the one that counts."""
        if not self.is_blank[tile] and not (self.options.partial and kind in ("damaged", "truncated")):
            row, column = self.mosaic.grid.places(self.mosaic.tiles[tile]).tolist()
            cause = f"the tile at row {row}, column {column} of {self.name}: {cause}"
            self.errors[tile] = self.source.error(kind, cause, int(self.offsets[tile]) + offset)
        self.is_blank[tile] = True

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors[min(self.errors)]

    def decode(self, batch: Batch) -> ib.Array:
        """The regions, end to end."""
        mosaic, windows, device = self.mosaic, self.windows, self.options.device
        with own_stream(device):
            allocate = ib.empty if self.conversion is Conversion.NONE else ib.zeros
            out = allocate(mosaic.size, self.samples.dtype, device)

        def deliver(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
            shapes, channels = batch.shapes[chunk.members], mosaic.grid.tile_channels
            (which, numbers), dtype = windows.pieces_of(chunk.members), dtype_of(shapes[0])
            pieces, insets, sampling = mosaic.pieces[numbers], mosaic.insets[numbers], None
            corners = windows.boxes[chunk.members[which], :2]
            if self.factors is not None:
                factors = self.factors[chunk.members[which]]
                sampling = np.hstack([factors, insets % factors])
                insets, corners = insets // factors, corners // factors
            y, x = (insets - corners).T
            pieces["source_stride"] = shapes["width"][which] * channels
            pieces["source"] = starts[which] // dtype.itemsize + y * pieces["source_stride"] + x * channels
            with ib.span("paste"):
                paste(chunk, out, pixels.view(dtype), pieces, mosaic.grid.planes, sampling)

        decode_files(batch, deliver, keeps_pixels=False)
        self._note_errors(batch)
        blanks = self._blanks()
        if not mosaic.size or (self.conversion is Conversion.NONE and not len(blanks)):
            return out
        uploader = Uploader(device)
        with own_stream(device):
            shown = convert(uploader, out, self.samples, self.conversion, self.page.palette)
            self._fill(uploader, shown, blanks)
        return shown

    def _blanks(self) -> ib.Array:
        """The pieces that lie outside the image, or whose tiles gave no pixels."""
        mosaic, is_blank = self.mosaic, self.is_blank
        if not is_blank.any():
            return mosaic.surroundings()
        if self.conversion is Conversion.PLANAR_YCBCR:  # A colour needs all its planes.
            places = mosaic.tiles % mosaic.grid.counts.prod()
            is_blank = np.isin(places, places[is_blank])
        return np.concatenate([mosaic.surroundings(), mosaic.pieces[is_blank.repeat(mosaic.counts)]])

    def _fill(self, uploader: Uploader, out: ib.Array, pieces: ib.Array) -> None:
        if not len(pieces):
            return
        if self.conversion is Conversion.PALETTE:
            for field in ("target", "target_stride", "length"):
                pieces[field] *= 3
        pixel = self._background() if self.options.fill is None else self.options.fill
        dtype = self.samples.shown(as_color(self.options.color))[1]
        row = np.tile(np.array(pixel, dtype), pieces["length"].max() // np.size(pixel))
        paste(uploader, out, uploader.upload(row), pieces, self.mosaic.grid.planes)

    def _background(self) -> Any:
        """The file's no-data value, as it would be shown if it were stored."""
        extremes, palette = np.iinfo(self.samples.dtype), self.page.palette
        value = min(max(self.level._storage.background, extremes.min), extremes.max)
        if self.conversion is Conversion.INVERT:
            low, high = self.samples.range
            return low + high - min(max(value, low), high)
        if self.conversion is Conversion.PALETTE and palette is not None:
            return palette[min(max(value, 0), len(palette) - 1)]
        return value

    def errors_by_region(self) -> list[DecodeError | None]:
        """That of each region's first bad tile."""
        mosaic = self.mosaic
        found: list[DecodeError | None] = [None] * len(mosaic.starts)
        for tile in sorted(self.errors, reverse=True):
            for region in mosaic.owners[mosaic.firsts[tile] :][: mosaic.counts[tile]].tolist():
                found[region] = self.errors[tile]
        return found
