"""Reads the regions of an image whose tiles are all regions of one stream, as those of a JP2 file are."""

import functools

import numpy as np

import inbounds as ib
from inbounds.batching.limits import Limits
from inbounds.image.containers.regions import RegionReader, TileRanges
from inbounds.image.containers.tiled import SharedStream
from inbounds.image.core.batch import Batch
from inbounds.image.core.geometry import rows_of
from inbounds.image.io.read_ahead import Read


class SharedStreamReader(RegionReader):
    """Each window is the same sparse file with another region, so the windows share what is loaded of it."""

    @property
    def _stream(self) -> SharedStream:
        assert self.format.stream
        return self.format.stream

    @property
    def reduce(self) -> int:
        return self._stream.reduce + self.options.reduce

    @property
    def regions(self) -> ib.Array:
        stream, grid, table = self._stream, self.mosaic.grid, self.windows.table
        if stream.reduced_size(self.options.reduce) != (grid.y.size, grid.x.size):
            cause = f"level {self.options.level} cannot be halved {self.options.reduce} times"
            raise self._error("request", f"{cause}, as the image has an offset; read a smaller level", None)
        rows, columns = np.divmod(self.mosaic.tiles[table["tile"]], grid.x.count)
        corners = np.tile(np.stack([rows * grid.y.tile, columns * grid.x.tile], axis=1), 2)
        origin = np.array(stream.origin * 2)
        reduced = corners + rows_of(table["box"]) - (-origin >> self.reduce)
        return np.minimum((reduced << self.reduce) - origin, stream.size * 2)

    def plan_ranges(self) -> TileRanges:
        count = len(self.windows.table)
        self._check_work(0, self.windows.table["length"].sum(dtype=np.float64))
        nothing = Read(self.source, np.zeros(1, np.int64), np.zeros(1, np.int64), False)
        opened = dict.fromkeys(range(count), functools.cache(self._stream.open))
        return TileRanges(nothing, np.zeros(count, np.int64), opened)

    def limits_per_tile(self) -> Limits:
        return self.options.limits

    def check_shapes(self, batch: Batch, sizes: ib.Array, is_described: ib.Array) -> None:
        """Do nothing, since the level's shape and type come from the stream's own header."""
