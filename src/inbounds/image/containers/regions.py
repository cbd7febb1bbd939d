"""Reads regions of any `TiledImage`. Each tile is decoded once, and its pixels are freed once copied."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError, Kind
from inbounds.batching.features import features_of
from inbounds.batching.limits import Limits
from inbounds.batching.scheduler import own_stream, side_stream
from inbounds.batching.staging import Uploader
from inbounds.batching.streams import Streams, take
from inbounds.image.containers import tile_shapes
from inbounds.image.containers.assembly import Assembly, fill_parts
from inbounds.image.containers.color_conversion import ConversionKind
from inbounds.image.containers.mosaic import Mosaic
from inbounds.image.containers.tiled import BACKGROUND, WHITE, TiledImage, TileFormat
from inbounds.image.containers.windows import choose_windows, regions_of
from inbounds.image.core.arguments import Color
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import Deliver, decode_files
from inbounds.image.core.error_codes import CommonError, cause_of
from inbounds.image.core.registry import codec_named
from inbounds.image.core.shape import dtype_of, shape_of
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.early_uploads import EarlyUploads, read_and_upload, start_uploads
from inbounds.image.io.read_ahead import Read
from inbounds.image.io.source import ArraySource
from inbounds.image.io.sparse import SparseFile

SPARE_BYTES = 64 << 20
"""The memory that a call may use besides its pixels, however low the limit is."""
_WORK_PER_BYTE = 16  # The bytes that may be parsed and decoded for each byte of the limit.
_SAMPLES_PER_CODE_BLOCK, _SPARE_CODE_BLOCKS = 4, 1024
_MIN_SPARSE_BYTES, _MAX_SPARSE_WINDOWS = 1 << 20, 4  # Each window of a sparse tile reads it separately.


class RegionOptions(NamedTuple):
    """The checked arguments of one `Slide.read_regions`."""

    level: int
    page: int
    device: str
    reduce: int
    color: Color
    partial: bool
    fill: float | tuple[float, ...] | str | None
    limits: Limits


class TileRanges(NamedTuple):
    """Where the coded data of some windows lies."""

    read: Read
    indices: ib.Array | None
    """The range of each window, unless each has its own, in order."""
    sparse: Mapping[int, Callable[[], SparseFile]]
    """What opens the stream of each window whose codec reads only the parts that it needs."""

    def streams(self, found: Streams) -> Streams:
        """Give the stream of each window, from the result of `read`."""
        streams = found if self.indices is None else take(found, self.indices)
        if self.sparse:
            streams = list(streams)
            for index, open_stream in self.sparse.items():
                streams[index] = open_stream()
        return streams


class RegionReader:
    """One read of some regions of one page: call `plan_ranges`, `read_streams`, `parse_headers` and `decode`.

    A tile is identified by its index in `mosaic.tiles`. The files of the batch are the `windows`.
    `joint_regions.py` calls the single steps for readers that share a batch, and `overlap.py` for parts.
    """

    def __init__(
        self, image: TiledImage, tile_format: TileFormat, mosaic: Mosaic, options: RegionOptions
    ) -> None:
        self.image, self.format, self.mosaic, self.options = image, tile_format, mosaic, options
        self.level, self.dtype = image.levels[options.level], tile_format.dtype
        assert tile_format.spec.codec is not None
        self.codec = codec_named(tile_format.spec.codec)
        self.source, self.offsets, self.lengths = image.locate(options.level, options.page, mosaic.tiles)
        self._uploads: EarlyUploads | None = None
        if isinstance(self.source, ArraySource) and self.codec.uploads_early:
            self._uploads = start_uploads(self.source.data, self.offsets, self.lengths, options.device)
        self.is_blank = self.lengths == 0
        """For each tile, whether it is left out or has failed."""
        self.pixel_bytes = mosaic.grid.tile_channels * self.dtype.itemsize
        max_pixels: int | None = options.limits.decoded_bytes // self.pixel_bytes
        crops = self.codec.checks_whole_streams and not tile_format.chroma_subsampling
        if self.codec.decodes_only_whole:
            max_pixels = None  # A window would cost as much as the whole tile.
        ranges = self.offsets, self.lengths, self.source.size
        self.windows = choose_windows(mosaic, *ranges, max_pixels, crops, tile_format)
        self.errors: dict[int, DecodeError] = {}
        self._all_windows = len(self.windows.table)
        self.rows = slice(0, self._all_windows)
        """The files of the batch that are its windows."""

    def part(self, run: slice) -> "RegionReader":
        """A reader of a run of the windows, which shares this one's errors and blank tiles."""
        part, table, regions = copy.copy(self), self.windows.table[run], self.windows.regions
        part.windows = self.windows._replace(table=table, regions=None if regions is None else regions[run])
        part.rows = slice(0, len(table))
        return part

    @property
    def color(self) -> Color:
        """The option for the codec, which sees no colours in separate planes or before a conversion."""
        return self.options.color if self.format.planes == 1 and not self.converts else None

    @property
    def reduce(self) -> int:
        """The option for the codec, which would blend a palette's indices."""
        return 0 if self.format.has_indices else self.options.reduce

    @property
    def regions(self) -> Any:
        """The option for the codec: None, rows, or a function of the streams' sizes."""
        regions = self.windows.regions
        return self._subsampled_regions if regions is not None and self.format.chroma_subsampling else regions

    def read_streams(self, ranges: TileRanges) -> Streams:
        """Read the stream of each window, for a batch of this reader alone. Call `close` after decoding."""
        if not self.codec.uploads_early:
            return ranges.streams(ranges.read.result())
        found, uploads = read_and_upload(ranges.read, self.options.device)
        self._uploads = self._uploads or uploads
        return ranges.streams(found)

    def parse_headers(self, streams: Streams) -> Batch:
        """Parse the headers of the windows' streams, and record the errors that those show."""
        options = self.options
        batch = parse_headers(
            streams,
            options.device,
            self.limits_per_tile(),
            self.reduce,
            self.regions,
            color=self.color,
            partial=options.partial,
            spec=self.spec(),
        )
        if self.format.chroma_subsampling or not all(each.keeps_given_shapes for each in batch.decoders):
            self.check_shapes(batch, *batch.sizes())
        self.record_errors(batch)
        return batch

    def spec(self) -> StreamSpec:
        spec = self.format.spec
        if not self.codec.signatures:
            shapes, row_bounds = tile_shapes.declared_shapes(self.mosaic, self.windows.table, self.format)
            spec = spec._replace(shapes=shapes, row_bounds=row_bounds)
        own = {"check_whole": self.windows.are_small, "uploads": self._uploads}
        return spec._replace(options={**spec.options, **own})

    def _set_subsampling(self, sizes: ib.Array) -> None:
        """Only the sizes of the streams tell whether a plane is subsampled."""
        if factors := self.format.chroma_subsampling:
            tile_shapes.set_subsampling(self.mosaic, self.windows.table, sizes, factors)

    def _subsampled_regions(self, sizes: ib.Array) -> ib.Array:
        self._set_subsampling(sizes)
        return regions_of(self.windows.table, self.options.reduce)

    def plan_ranges(self) -> TileRanges:
        """Find the coded data of each window. Tiles at one offset, as blank ones often are, share it."""
        table = self.windows.table
        offsets, lengths, ranges, uses = _distinct_ranges(table["offset"], table["length"])
        if (coded := int(lengths.sum())) > 2 * self.source.size + SPARE_BYTES:
            raise self._error("damaged", f"the tiles of level {self.options.level} overlap in the file")
        sparse: dict[int, Callable[[], SparseFile]] = {}
        if self.codec.random_access and not self.windows.are_small:
            is_sparse = (lengths >= _MIN_SPARSE_BYTES) & (uses <= _MAX_SPARSE_WINDOWS)
            for index in (is_sparse if ranges is None else is_sparse[ranges]).nonzero()[0].tolist():
                own = index if ranges is None else ranges[index]
                sparse[index] = functools.partial(
                    SparseFile, self.source, int(offsets[own]), int(lengths[own])
                )
            lengths = np.where(is_sparse, 0, lengths)
            coded = int(lengths.sum())
        self._check_work(coded, coded if ranges is None else lengths[ranges].sum(dtype=np.float64))
        is_uploaded = not (self.codec.signatures or features_of(self.options.device).host_memory)
        return TileRanges(Read(self.source, offsets, lengths, is_uploaded), ranges, sparse)

    def _check_work(self, coded: int, parsed: Any) -> None:
        """Apply the limit to the coded bytes that are held, and to all that are parsed."""
        limit, work = self.options.limits.decoded_bytes, parsed + self.windows.pixels * self.pixel_bytes
        if coded > limit + SPARE_BYTES or work > _WORK_PER_BYTE * limit + SPARE_BYTES:
            found = f"the tiles of level {self.options.level} that are needed hold too much coded data"
            raise self._error("unsupported", f"{found}: the limit is {limit:,} decoded bytes")

    def limits_per_tile(self) -> Limits:
        """Give a tile its share of the call's code-blocks or, if that is more, all that its size can need."""
        limits, level = self.options.limits, self.level
        samples = level.tile_height * level.tile_width * self.mosaic.grid.tile_channels
        share = limits.code_blocks // max(self._all_windows, 1)
        needed = samples // _SAMPLES_PER_CODE_BLOCK + _SPARE_CODE_BLOCKS
        allowed = max(share, needed)
        return limits if allowed >= limits.code_blocks else _with_code_blocks(limits, allowed)

    def check_shapes(self, batch: Batch, sizes: ib.Array, is_described: ib.Array) -> None:
        """Fail the tiles whose streams have the wrong size or type."""
        table, rows = self.windows.table, self.rows
        sizes, shapes, error_codes = sizes[rows], batch.shapes[rows], batch.error_codes[rows]
        self._set_subsampling(sizes)
        if not self.codec.signatures:
            return
        described = sizes, is_described[rows], shapes, error_codes
        for index in tile_shapes.wrong_shapes(self.mosaic, table, self.dtype, *described):
            shape, found = shapes[index], "an image of {} by {}".format(*sizes[index].tolist())
            if not error_codes[index]:
                found = f"{dtype_of(shape)} of shape {(*sizes[index].tolist(), int(shape['channels']))}"
            tile = self.level.tile_height, self.level.tile_width, self.mosaic.grid.tile_channels
            cause = f"it holds {found}, not {self.dtype} of shape {tile}"
            self._fail(int(table["tile"][index]), "damaged", cause, 0)
            error_codes[index] = CommonError.REGION  # Any code keeps it from being decoded.

    def record_errors(self, batch: Batch) -> None:
        """Fail each tile that has an error code in the batch."""
        first, error_codes = self.rows.start, batch.error_codes[self.rows]
        if any(first <= index < self.rows.stop for index in batch.job.files.changed):
            raise self.source.changed_error()
        for index in error_codes.nonzero()[0].tolist():
            window, error = self.windows.table[index], batch.job.error(first + index)
            tile, available = int(window["tile"]), int(window["length"])
            if available < self.lengths[tile] and error.kind != "request":
                self._fail(tile, "truncated", "the file ends before the tile does", available)
            elif error_codes[index] in (CommonError.UNKNOWN_FORMAT, CommonError.HTML):
                self._fail(tile, "damaged", cause_of(CommonError.UNKNOWN_FORMAT), 0)
            else:
                self._fail(tile, error.kind, error.cause, error.offset or 0)

    def _fail(self, tile: int, kind: Kind, cause: str, offset: int) -> None:
        """Mark a tile as blank, and record its first error unless `partial` tolerates that."""
        if not self.is_blank[tile] and not (self.options.partial and kind in ("damaged", "truncated")):
            self.errors[tile] = self._tile_error(tile, kind, cause, offset)
        self.is_blank[tile] = True

    def _tile_error(self, tile: int, kind: Kind, cause: str, offset: int) -> DecodeError:
        if kind == "request":  # An option is to blame, and not the tile.
            hint = "; `level` chooses a smaller copy" * bool(self.options.reduce and self.image.levels[1:])
            return self._error(kind, f"level {self.options.level}: {cause}{hint}", None)
        cause = f"{self.mosaic.name_tile(tile)} of level {self.options.level}: {cause}"
        name, start = self.source.origin(int(self.offsets[tile]))
        return DecodeError(kind, cause, start + offset, name)

    def _error(self, kind: Kind, cause: str, offset: int | None = 0) -> DecodeError:
        """An error that names the file of these tiles, which may be one of several that make the image."""
        return DecodeError(kind, cause, offset, self.source.name)

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors[min(self.errors)]

    def decode(self, batch: Batch) -> ib.Array:
        """Decode the tiles, and give the regions' pixels end to end in one flat array."""
        out = self._decode_only_window(batch) if self._is_one_window(batch) else self._assemble(batch)
        self.record_errors(batch)
        return self.complete(out)

    def close(self) -> None:
        if self._uploads:
            self._uploads.close()

    def complete(self, out: ib.Array) -> ib.Array:
        """Do `finish` on samples whose decoding has ended, and wait for it."""
        if not self.mosaic.size or not (self.converts or self._has_blanks):
            return out
        uploader = Uploader(self.options.device)
        with own_stream(self.options.device):
            return self.finish(uploader, out)

    def _is_one_window(self, batch: Batch) -> bool:
        """Whether the batch's one stream decodes to just the samples that are wanted."""
        if len(self.mosaic.parts) != 1 or self._has_blanks:
            return False
        shape = batch.shapes[0]
        return dtype_of(shape) == self.dtype and math.prod(shape_of(shape)) == self.mosaic.size

    def _decode_only_window(self, batch: Batch) -> ib.Array:
        decoded, size = [], self.mosaic.size * self.dtype.itemsize
        decode_files(batch, lambda _, pixels, starts: decoded.append(pixels[int(starts[0]) :][:size]), True)
        if not decoded:  # Planning has found an error, so the array will be filled.
            return self._assemble(batch)
        return decoded[-1].view(self.dtype)

    def _assemble(self, batch: Batch) -> ib.Array:
        with side_stream(self.options.device):
            out = self.allocate()
        decode_files(batch, self.deliver_to(batch, out), keeps_pixels=False)
        return out

    def deliver_to(self, batch: Batch, out: ib.Array) -> Deliver:
        """Give the function that copies a chunk of a batch of just these windows into `out`."""
        assembly = self.assembly(batch, out)

        def deliver(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
            assembly.paste(chunk, chunk.members, pixels, starts)

        return deliver

    @property
    def converts(self) -> bool:
        return self.format.conversion.kind is not ConversionKind.NONE

    @property
    def _has_blanks(self) -> bool:
        return bool(self.mosaic.bounds[0] or np.count_nonzero(self.is_blank))

    def allocate(self) -> ib.Array:
        """Make the array for the stored samples. A conversion reads those of blank tiles too."""
        return (ib.zeros if self.converts else ib.empty)(self.mosaic.size, self.dtype, self.options.device)

    def finish(self, uploader: Uploader, out: ib.Array) -> ib.Array:
        """Queue the conversion of the pasted samples and the filling of blanks, and give the pixels."""
        converted = self.format.conversion.apply(uploader, out, self.mosaic.grid.channels)
        if self._has_blanks:
            self._fill(uploader, converted)
        return converted

    def assembly(self, batch: Batch, out: ib.Array) -> Assembly:
        """Prepare to copy this reader's windows of a batch into the array from `allocate`."""
        shapes, is_good = batch.shapes[self.rows], batch.error_codes[self.rows] == 0
        return Assembly(out, self.mosaic, self.windows.table, shapes, is_good, self.format)

    def _fill(self, uploader: Uploader, out: ib.Array) -> None:
        """Fill the converted pixels that lie outside the image, or whose tiles gave none."""
        mosaic, is_blank = self.mosaic, self.is_blank
        conversion, fill = self.format.conversion, self.options.fill
        if conversion.kind is ConversionKind.YCBCR:  # A colour needs all its planes.
            is_blank = mosaic.in_any_plane(is_blank)
        if fill == BACKGROUND:  # This may look for side files, so only a read with blanks asks.
            fill = WHITE if self.image.is_brightfield else None
        pixel = conversion.convert_background(self.format.background) if fill is None else fill
        fill_parts(uploader, out, mosaic, mosaic.blank_parts(is_blank), pixel)

    def errors_by_region(self) -> dict[int, DecodeError]:
        """The error of the first bad tile of each region that touches one, by the region's index."""
        owners, bounds = self.mosaic.parts["region"], self.mosaic.bounds
        found: dict[int, DecodeError] = {}
        for tile in sorted(self.errors, reverse=True):
            found |= dict.fromkeys(owners[bounds[tile] : bounds[tile + 1]].tolist(), self.errors[tile])
        return found


@functools.lru_cache(maxsize=16)
def _with_code_blocks(limits: Limits, code_blocks: int) -> Limits:
    """This is cached because checking new limits would be a noticeable part of reading one patch."""
    return dataclasses.replace(limits, code_blocks=code_blocks)


def _distinct_ranges(offsets: ib.Array, lengths: ib.Array) -> tuple[ib.Array, ib.Array, Any, Any]:
    """Merge the ranges that start at one offset.

    Gives the merged offsets and lengths, the index of each range among them, and how often each is used.
    If the ranges are in order, as in nearly every file, they stay as they are and the indices are None.
    """
    if not np.count_nonzero(offsets[1:] <= offsets[:-1]):
        return offsets, lengths, None, 1
    distinct, indices, uses = np.unique(offsets, return_inverse=True, return_counts=True)
    longest = np.zeros_like(distinct)
    np.maximum.at(longest, indices, lengths)
    return distinct, longest, indices, uses
