"""Says which frame holds each tile of each optical path and focal plane (PS3.3 C.7.6.17.3)."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inbounds.batching.errors import DecodeError, Kind
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.columns import Floats, Indices, expand_runs, groups_of, starts_of
from inbounds.image.containers.dicom.slides.attributes import MAX_INTEGER, SlideAttributes
from inbounds.image.containers.dicom.slides.files import NOT_A_SLIDE
from inbounds.image.containers.dicom.slides.frames import InstanceFrames
from inbounds.image.containers.dicom.storage import file_error

MISSING = -1
"""The frame of a tile that is left out."""

_MAX_SIDE = 1 << 32


class Layout(NamedTuple):
    """What the pages of a level have in common."""

    height: int
    width: int
    tile_height: int
    tile_width: int
    channels: int
    dtype: np.dtype[np.generic]

    @property
    def across(self) -> int:
        return -(-self.width // self.tile_width)

    @property
    def tiles(self) -> int:
        return -(-self.height // self.tile_height) * self.across


@dataclass(frozen=True, eq=False)
class Plane:
    """The tiles that a `Matrix` has of one optical path at one depth."""

    matrix: "Matrix"
    path: str
    depth: tuple[float, int]
    """Its height above the glass, if that is known, and its number in the matrix."""
    first: int = 0
    """In full tiling, the frame of its first tile."""
    tiles: Indices | None = None
    frames: Indices | None = None
    """In sparse tiling, its tiles in ascending order, and the frame of each."""

    def frames_of(self, tiles: Indices) -> Indices:
        if self.tiles is None or self.frames is None:
            return tiles + self.first
        if not len(self.tiles):
            return np.full_like(tiles, MISSING)
        at = np.minimum(self.tiles.searchsorted(tiles), len(self.tiles) - 1)
        return np.where(self.tiles[at] == tiles, self.frames[at], MISSING)

    def overlaps(self, other: "Plane") -> bool:
        return self.tiles is None or bool((other.frames_of(self.tiles) != MISSING).any())


class Matrix:
    """The total pixel matrix of an instance, or of all the instances of a concatenation."""

    def __init__(self, attributes: SlideAttributes, files: list[int], limits: Limits) -> None:
        numbers = {file: attributes.integer(file, "InConcatenationNumber", 1) for file in files}
        first, *_ = files = sorted(files, key=numbers.__getitem__)
        self.parts, self._limits = [InstanceFrames(attributes.instances, file) for file in files], limits
        self.layout, *others = map(functools.partial(_layout_of, attributes), files, self.parts)
        if any(each != self.layout for each in others):
            raise self._error("damaged", "the files of its concatenation differ in size or type")
        self.pyramid, self.order = (
            attributes.text(first, "PyramidUID"),
            attributes.integer(first, "InstanceNumber", 0),
        )
        self.origin, self.spacing = attributes.origin(first), attributes.spacing(first)
        self.path_names = attributes.path_names(first)
        self.starts: Indices = starts_of(attributes.instances.declared_counts[files])
        """For each part, the number of its first frame in the whole matrix."""
        self.refusal: str | None = None
        """Why its frames cannot be read as tiles, if they cannot."""
        self.loss: str | None = None
        """What shows that some of its frames are lost, if anything does."""
        if attributes.text(first, "ConcatenationUID"):
            total = max(attributes.integer(first, "InConcatenationTotalNumber", 1), *numbers.values())
            if len(files) < total:
                self.loss = f"only {len(files)} of the {total} files of its concatenation are there"
        self.planes = list(
            (self._sparse_planes if attributes.is_sparse(first) else self._full_planes)(attributes, files)
        )

    def _error(self, kind: Kind, cause: str) -> DecodeError:
        return file_error(kind, cause, self.parts[0].source.name)

    def _check_planes(self, count: int) -> None:
        if count > self._limits.tiles:
            raise self._error(
                "unsupported", f"its {count:,} planes are too many: the limit is {self._limits.tiles:,} tiles"
            )

    def _full_planes(self, attributes: SlideAttributes, files: list[int]) -> Iterator[Plane]:
        """The frames run along the rows of tiles, then through the focal planes, then through the paths."""
        first, counts = files[0], [part.count for part in self.parts]
        if attributes.text(first, "ConcatenationUID"):
            offsets = np.array(
                [attributes.integer(file, "ConcatenationFrameOffsetNumber", -1) for file in files]
            )
            numbers = [attributes.integer(file, "InConcatenationNumber", 0) for file in files]
            if numbers != list(range(1, len(files) + 1)):
                self.starts = offsets
            if self.starts[0] < 0 or (np.diff(self.starts) < counts[:-1]).any():
                self.refusal = "the files of its concatenation do not say which frames they hold"
        tiles, frames, paths = self.layout.tiles, sum(counts), list(self.path_names)
        declared = attributes.integer(first, "NumberOfOpticalPaths", len(paths))
        self._check_planes(count := max(len(paths) if attributes.has_segment_frames(first) else declared, 1))
        paths += map(str, range(len(paths) + 1, count + 1))
        depths = max(attributes.integer(first, "TotalPixelMatrixFocalPlanes", frames // (tiles * count)), 1)
        self._check_planes(count * depths)
        if frames < (needed := tiles * depths * count):
            self.loss = self.loss or f"it has {needed:,} tiles, but only {frames:,} frames"
        height = attributes.height(first)
        for page in range(count * depths):
            yield Plane(self, paths[page // depths], (height, page % depths), page * tiles)

    def _sparse_planes(self, attributes: SlideAttributes, files: list[int]) -> Iterator[Plane]:
        for groups, part in zip(attributes.group_counts[files].tolist(), self.parts, strict=True):
            if groups != part.count:
                cause = f"it has {max(groups, 0):,} functional groups for {part.count:,} frames"
                raise file_error("damaged", cause, part.source.name)
        positions, paths, identifiers = attributes.places(files)
        tiles, heights = self._tiles_at(positions[:, :2]), np.nan_to_num(positions[:, 2])
        if not len(inside := np.flatnonzero(tiles != MISSING)):
            raise self._error("damaged", "none of its frames lies in its total pixel matrix")
        declared, count = attributes.integer(files[0], "TotalPixelMatrixFocalPlanes", 1), 0
        # An empty segment has no frame, but keeps its page, so that the others' numbers stay as they are.
        empty = dict(self.path_names) if attributes.has_segment_frames(files[0]) else {}
        for label, at in groups_of(paths[inside]):
            path, own = identifiers[label] or next(iter(self.path_names), "1"), inside[at]
            empty.pop(path, None)
            own = own[np.lexsort((heights[own], tiles[own]))]
            depths = _focal_planes(tiles[own], heights[own], declared)
            self._check_planes(count := count + int(depths.max()) + 1)
            for depth, members in groups_of(depths):
                frames = own[members]
                yield Plane(self, path, (float(heights[frames].min()), depth), 0, tiles[frames], frames)
        self._check_planes(count + len(empty))
        yield from (Plane(self, path, (0.0, 0), 0, inside[:0], inside[:0]) for path in empty)

    def _tiles_at(self, positions: Floats) -> Indices:
        """The tile at each row and column, which count from 1, or MISSING for one outside the image."""
        if np.isnan(positions).any():
            raise self._error("damaged", "a frame has no position in the total pixel matrix")
        layout, places = self.layout, positions.clip(-_MAX_SIDE, _MAX_SIDE + 1).astype(np.int64)
        tile = layout.tile_height, layout.tile_width
        cells, offsets = np.divmod(places - 1, tile)
        if offsets.any():
            cells, offsets = np.divmod(places, tile)  # Its writer may have counted from 0.
            if offsets.any() or cells.min() < 0 or (places >= layout[:2]).any():
                self.refusal = "its frames do not lie on a grid of tiles"
        is_inside = ((cells >= 0) & (cells * tile < layout[:2])).all(axis=1)
        return np.where(is_inside, cells[:, 0] * layout.across + cells[:, 1], MISSING)


def _layout_of(attributes: SlideAttributes, file: int, part: InstanceFrames) -> Layout:
    rows, columns, samples = part.storage.header.shape
    if attributes.text(file, "SegmentationType") and attributes.integer(file, "TotalPixelMatrixRows", 0) < 1:
        raise file_error("unsupported", NOT_A_SLIDE, part.source.name)
    # Some writers leave the total size out of an image that has one frame.
    height = attributes.integer(file, "TotalPixelMatrixRows", rows * (part.count == 1))
    width = attributes.integer(file, "TotalPixelMatrixColumns", columns * (part.count == 1))
    layout = Layout(height, width, rows, columns, samples, part.dtype)
    if min(height, width) < 1:
        raise file_error("damaged", "its total pixel matrix has no size", part.source.name)
    if max(height, width) >= _MAX_SIDE or max(rows, columns, samples) >> 16 or layout.tiles > MAX_INTEGER:
        raise file_error("damaged", "the image or its frames have an impossible size", part.source.name)
    return layout


def _focal_planes(tiles: Indices, heights: Floats, declared: int) -> Indices:
    """Number the focal planes of one path's frames, which are sorted by tile and then by height.

    A scanner that focuses on each tile gives it a height of its own. Then a tile's frames count from 0.
    """
    _, by_tile = expand_runs(np.unique(tiles, return_counts=True)[1])
    distinct, by_height = np.unique(heights, return_inverse=True)
    has_repeats = ((np.diff(tiles) == 0) & (np.diff(by_height) == 0)).any()
    return by_tile if has_repeats or len(distinct) > max(by_tile.max() + 1, declared) else by_height
