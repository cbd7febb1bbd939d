"""Reads regions of any `TiledImage`. Each tile is decoded once, and its pixels are freed once copied."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.color_conversion import ConversionKind
from inbounds.image.containers.mosaic import Mosaic, copy_rects
from inbounds.image.containers.tiled import TiledImage, TileFormat
from inbounds.image.containers.windows import choose_windows
from inbounds.image.core.arguments import Color
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files
from inbounds.image.core.error_codes import CommonError, cause_of
from inbounds.image.core.registry import codec_named
from inbounds.image.core.scheduler import own_stream
from inbounds.image.core.shape import dtype_of
from inbounds.image.core.staging import Uploader
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.errors import DecodeError, Kind
from inbounds.image.io.sparse import SparseFile
from inbounds.image.limits import Limits

SPARE_BYTES = 64 << 20
"""The memory that a call may use besides its pixels, however low the limit is."""
_WORK_PER_BYTE = 16  # The bytes that may be parsed and decoded for each byte of the limit.
_SAMPLES_PER_CODE_BLOCK, _SPARE_CODE_BLOCKS = 4, 1024
_MIN_SPARSE_BYTES, _MAX_SPARSE_WINDOWS = 1 << 20, 4  # Each window of a sparse tile reads it separately.
_MCU_ROWS = 16  # Some writers code the last strip up to the end of its last row of MCUs.


class RegionOptions(NamedTuple):
    """The checked arguments of one `Slide.read_regions`."""

    level: int
    page: int
    device: str
    reduce: int
    color: Color
    partial: bool
    fill: float | None
    limits: Limits


class RegionReader:
    """One read of some regions of one page: call `parse_headers`, and then `decode`.

    A tile is identified by its index in `mosaic.tiles`. The files of the batch are the `windows`.
    """

    def __init__(
        self, image: TiledImage, tile_format: TileFormat, mosaic: Mosaic, options: RegionOptions
    ) -> None:
        self.image, self.format, self.mosaic, self.options = image, tile_format, mosaic, options
        self.level, self.dtype = image.levels[options.level], tile_format.dtype
        assert tile_format.spec.codec is not None
        self.codec = codec_named(tile_format.spec.codec)
        self.source, self.offsets, self.lengths = image.locate(options.level, options.page, mosaic.tiles)
        self.is_blank = self.lengths == 0
        """For each tile, whether it is left out or has failed."""
        self.available = np.minimum(self.lengths, np.maximum(self.source.size - self.offsets, 0))
        """The bytes that the source has of each tile."""
        self.pixel_bytes = mosaic.grid.tile_channels * self.dtype.itemsize
        (stored,) = (~self.is_blank).nonzero()
        max_pixels = options.limits.decoded_bytes // self.pixel_bytes
        self.windows = choose_windows(mosaic, stored, self.available[stored], max_pixels)
        self.subsampling: ib.Array | None = None
        """The factors (down, across) of each window, if any is subsampled. Parsing the headers sets it."""
        self.errors: dict[int, DecodeError] = {}

    def parse_headers(self) -> Batch:
        """Read the tiles, parse their headers, and record the errors that those show."""
        options, regions = self.options, None
        if not self.windows.are_whole:  # Only the headers tell whether a plane is subsampled.
            regions = self._stream_regions if self.format.chroma_subsampling else self._stream_regions(None)
        batch = parse_headers(
            self._read_streams(),
            options.device,
            self._limits_per_tile(),
            options.reduce,
            regions,
            color=options.color if self.format.planes == 1 else None,
            partial=options.partial,
            spec=self.format.spec if self.codec.signatures else self._spec_with_shapes(),
        )
        self._check_shapes(batch)
        self._record_errors(batch)
        return batch

    def _spec_with_shapes(self) -> StreamSpec:
        """The spec for streams that have no headers."""
        shapes = np.empty((len(self.windows.tiles), 3), np.int64)
        shapes[:] = self.level.tile_height, self.level.tile_width, self.mosaic.grid.tile_channels
        if not self.format.pads_edge_tiles:
            shapes[:, :2] = self._full_extents()
        if self.format.chroma_subsampling:
            is_chroma = self._is_chroma()
            shapes[is_chroma, :2] = -(-shapes[is_chroma, :2] // self.format.chroma_subsampling)
        return self.format.spec._replace(shapes=shapes)

    def _full_extents(self) -> ib.Array:
        """The size of the part of the image that each window's tile covers, before any reduction."""
        if self.windows.are_whole and not self.options.reduce:
            return self.windows.boxes[:, 2:]
        level, positions = self.level, self.mosaic.grid.positions(self.mosaic.tiles[self.windows.tiles])
        tile = np.array([level.tile_height, level.tile_width])
        return np.minimum(tile, np.array(level.shape[:2]) - positions * tile)

    def _is_chroma(self) -> ib.Array:
        """For each window, whether its tile is in plane 1 or 2."""
        return np.isin(self.mosaic.tiles[self.windows.tiles] // self.mosaic.grid.counts.prod(), (1, 2))

    def _find_subsampling(self, sizes: ib.Array | None) -> ib.Array | None:
        """The subsampling factors of each window's tile, given the sizes of the streams. None means all 1.

        Writers leave a default subsampling over full planes too, so a stream's size must bear it out.
        """
        if sizes is None or self.format.chroma_subsampling is None:
            return None
        factors, extents = np.array(self.format.chroma_subsampling), self._full_extents()
        nominal = -(-np.array([self.level.tile_height, self.level.tile_width]) // factors)
        is_small = (sizes <= (nominal[0] + -nominal[0] % _MCU_ROWS, nominal[1])).all(axis=1)
        is_unpadded = (sizes == extents).all(axis=1) & (sizes != nominal).any(axis=1)
        is_subsampled = self._is_chroma() & is_small & ~is_unpadded
        return np.where(is_subsampled[:, None], factors, 1) if is_subsampled.any() else None

    def _stream_boxes(self, factors: ib.Array | None) -> tuple[ib.Array, ib.Array]:
        """The windows and their tiles' full extents, counted in the samples of their streams."""
        boxes, extents = self.windows.boxes, self._full_extents()
        if factors is None:
            return boxes, extents
        return np.hstack([boxes[:, :2] // factors, -(-boxes[:, 2:] // factors)]), -(-extents // factors)

    def _stream_regions(self, sizes: ib.Array | None) -> Any:
        """The region to decode of each stream, before the reduction."""
        boxes, extents = self._stream_boxes(self._find_subsampling(sizes))
        return np.minimum(boxes << self.options.reduce, np.hstack([extents, extents]))

    def _read_streams(self) -> list[Any]:
        """Read the coded data of each window. Tiles at one offset, as blank ones often are, share it."""
        tiles, boxes, limit = self.windows.tiles, self.windows.boxes, self.options.limits.decoded_bytes
        offsets, lengths, ranges, uses = _distinct_ranges(self.offsets[tiles], self.available[tiles])
        if lengths.sum() > 2 * self.source.size + SPARE_BYTES:
            raise self._error("damaged", f"the tiles of level {self.options.level} overlap in the file")
        may_skip = self.codec.random_access and not self.windows.are_whole
        is_sparse = may_skip & (lengths >= _MIN_SPARSE_BYTES) & (uses <= _MAX_SPARSE_WINDOWS)
        sizes, lengths = lengths, np.where(is_sparse, 0, lengths)
        coded, pixels = lengths.sum(), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, dtype=np.float64).sum()
        work = lengths[ranges].sum(dtype=np.float64) + pixels * self.pixel_bytes
        if coded > limit + SPARE_BYTES or work > _WORK_PER_BYTE * limit + SPARE_BYTES:
            found = f"the tiles of level {self.options.level} that are needed hold too much coded data"
            raise self._error("unsupported", f"{found}: the limit is {limit:,} decoded bytes")
        streams: list[Any] = list(map(self.source.read_ranges(offsets, lengths).__getitem__, ranges.tolist()))
        for index in is_sparse[ranges].nonzero()[0].tolist():
            streams[index] = SparseFile(self.source, int(offsets[ranges[index]]), int(sizes[ranges[index]]))
        return streams

    def _limits_per_tile(self) -> Limits:
        """Give a tile its share of the call's code-blocks or, if that is more, all that its size can need."""
        limits, level = self.options.limits, self.level
        samples = level.tile_height * level.tile_width * self.mosaic.grid.tile_channels
        share = limits.code_blocks // max(len(self.windows.tiles), 1)
        needed = samples // _SAMPLES_PER_CODE_BLOCK + _SPARE_CODE_BLOCKS
        allowed = max(share, needed)
        return limits if allowed >= limits.code_blocks else dataclasses.replace(limits, code_blocks=allowed)

    def _check_shapes(self, batch: Batch) -> None:
        """Fail the tiles whose streams have the wrong size or type. An edge tile may end with the image."""
        level, shapes, (sizes, is_described) = self.level, batch.shapes, batch.sizes()
        self.subsampling = self._find_subsampling(sizes)
        boxes, extents = self._stream_boxes(self.subsampling)
        largest = level.tile_height + -level.tile_height % _MCU_ROWS, level.tile_width
        is_wrong = is_described & ((sizes < extents) | (sizes > largest)).any(axis=1)
        channels, dtype = self.mosaic.grid.tile_channels, self.dtype
        heights, widths = (boxes[:, 2:] - boxes[:, :2]).T
        fits = (shapes["height"] >= heights) & (shapes["width"] >= widths)
        fits &= (shapes["channels"] == channels) & (shapes["itemsize"] <= dtype.itemsize)
        fits &= shapes["is_float"] == (dtype.kind == "f")
        for index in (is_wrong | (~fits & (batch.error_codes == 0))).nonzero()[0].tolist():
            shape = shapes[index]
            found = "an image of {} by {}".format(*sizes[index].tolist())
            if not batch.error_codes[index]:
                found = f"{dtype_of(shape)} of shape {(*sizes[index].tolist(), int(shape['channels']))}"
            listed = f"{dtype} of shape {(level.tile_height, level.tile_width, channels)}"
            self._fail(int(self.windows.tiles[index]), "damaged", f"it holds {found}, not {listed}", 0)
            batch.error_codes[index] = CommonError.REGION  # Any code keeps it from being decoded.

    def _record_errors(self, batch: Batch) -> None:
        """Fail each tile that has an error code in the batch."""
        if batch.job.files.changed:
            raise self.source.changed_error()
        for index in batch.error_codes.nonzero()[0].tolist():
            tile, error = int(self.windows.tiles[index]), batch.job.error(index)
            if self.available[tile] < self.lengths[tile] and error.kind != "request":
                self._fail(tile, "truncated", "the file ends before the tile does", int(self.available[tile]))
            elif batch.error_codes[index] in (CommonError.UNKNOWN_FORMAT, CommonError.HTML):
                self._fail(tile, "damaged", cause_of(CommonError.UNKNOWN_FORMAT), 0)
            else:
                self._fail(tile, error.kind, error.cause, error.offset or 0)

    def _fail(self, tile: int, kind: Kind, cause: str, offset: int) -> None:
        """Mark a tile as blank, and record its first error unless `partial` tolerates that."""
        if not self.is_blank[tile] and not (self.options.partial and kind in ("damaged", "truncated")):
            row, column = self.mosaic.grid.positions(self.mosaic.tiles[tile]).tolist()
            cause = f"the tile at row {row}, column {column} of level {self.options.level}: {cause}"
            self.errors[tile] = self._error(kind, cause, int(self.offsets[tile]) + offset)
        self.is_blank[tile] = True

    def _error(self, kind: Kind, cause: str, offset: int = 0) -> DecodeError:
        """An error that names the file of these tiles, which may be one of several that make the image."""
        return DecodeError(kind, cause, offset, self.source.name)

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors[min(self.errors)]

    def decode(self, batch: Batch) -> ib.Array:
        """Decode the tiles, and give the regions' pixels end to end in one flat array."""
        mosaic, windows, device = self.mosaic, self.windows, self.options.device
        converts = self.format.conversion.kind is not ConversionKind.NONE
        with own_stream(device):
            out = (ib.zeros if converts else ib.empty)(mosaic.size, self.dtype, device)

        def deliver(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
            shapes, channels = batch.shapes[chunk.members], mosaic.grid.tile_channels
            (which, numbers), dtype = windows.copies_of(chunk.members), dtype_of(shapes[0])
            copies, insets, sampling = mosaic.copies[numbers], mosaic.insets[numbers], None
            corners = windows.boxes[chunk.members[which], :2]
            if self.subsampling is not None:
                factors = self.subsampling[chunk.members[which]]
                sampling = np.hstack([factors, insets % factors])
                insets, corners = insets // factors, corners // factors
            y, x = (insets - corners).T
            copies["source_stride"] = shapes["width"][which] * channels
            copies["source"] = starts[which] // dtype.itemsize + y * copies["source_stride"] + x * channels
            with ib.span("paste"):
                copy_rects(chunk, out, pixels.view(dtype), copies, mosaic.grid.planes, sampling)

        decode_files(batch, deliver, keeps_pixels=False)
        self._record_errors(batch)
        blanks = self._blank_rects()
        if not mosaic.size or not (converts or len(blanks)):
            return out
        uploader = Uploader(device)
        with own_stream(device):
            converted = self.format.conversion.apply(uploader, out, mosaic.grid.channels)
            if len(blanks):
                self._fill(uploader, converted, blanks)
        return converted

    def _blank_rects(self) -> ib.Array:
        """The copies whose targets lie outside the image, or whose tiles gave no pixels."""
        mosaic, is_blank = self.mosaic, self.is_blank
        if not is_blank.any():
            return mosaic.margins()
        if self.format.conversion.kind is ConversionKind.PLANAR_YCBCR:  # A colour needs all its planes.
            positions = mosaic.tiles % mosaic.grid.counts.prod()
            is_blank = np.isin(positions, positions[is_blank])
        return np.concatenate([mosaic.margins(), mosaic.copies[is_blank.repeat(mosaic.counts)]])

    def _fill(self, uploader: Uploader, out: ib.Array, copies: ib.Array) -> None:
        """Fill the targets of these copies in the converted pixels, from one row of the fill value."""
        conversion, fill = self.format.conversion, self.options.fill
        channels, dtype = conversion.output(self.format.channels, self.dtype)
        if channels != self.format.channels:
            for field in ("target", "target_stride", "length"):
                copies[field] *= channels // self.format.channels
        pixel = conversion.convert_background(self.format.background) if fill is None else fill
        row = np.tile(np.array(pixel, dtype), copies["length"].max() // np.size(pixel))
        copy_rects(uploader, out, uploader.upload(row), copies, self.mosaic.grid.planes)

    def errors_by_region(self) -> list[DecodeError | None]:
        """For each region, the error of its first bad tile, or None."""
        mosaic = self.mosaic
        found: list[DecodeError | None] = [None] * len(mosaic.starts)
        for tile in sorted(self.errors, reverse=True):
            for region in mosaic.owners[mosaic.firsts[tile] :][: mosaic.counts[tile]].tolist():
                found[region] = self.errors[tile]
        return found


def _distinct_ranges(offsets: ib.Array, lengths: ib.Array) -> tuple[ib.Array, ib.Array, ib.Array, Any]:
    """Merge the ranges that start at one offset.

    Gives the merged offsets and lengths, the index of each range among them, and how often each is used.
    """
    if (offsets[1:] > offsets[:-1]).all():  # Nearly every file has its tiles in order.
        return offsets, lengths, np.arange(len(offsets)), 1
    distinct, indices, uses = np.unique(offsets, return_inverse=True, return_counts=True)
    longest = np.zeros_like(distinct)
    np.maximum.at(longest, indices, lengths)
    return distinct, longest, indices, uses
