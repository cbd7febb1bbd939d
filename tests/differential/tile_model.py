"""What tile code means, in NumPy. The interpreter cannot say: it gets tiles as code for single threads."""

import itertools
import re
from types import SimpleNamespace

import numpy as np

from differential.outcomes import Fault
from differential.tile_kernels import CHOSEN_THREAD


class Tile(np.ndarray):
    def shared(self):
        return self

    def __iadd__(self, other):
        return self + other

    def __ixor__(self, other):
        return self ^ other


def _checked(items, shape):
    """An index or a slice for each of the first axes. Only -1, if written so, counts from the end."""
    items = items if isinstance(items, tuple) else (items,)
    for item, extent in zip(items, shape, strict=False):
        if isinstance(item, slice):
            is_valid = 0 <= (item.start or 0) <= (extent if item.stop is None else item.stop) <= extent
        else:
            is_valid = extent > 0 if item is _LAST else 0 <= item < extent
        if not is_valid:
            raise Fault
    return tuple(-1 if item is _LAST else item for item in items)


_LAST = object()


class View:
    def __init__(self, array):
        self.array = array

    @property
    def T(self):
        return View(self.array.T)

    def __getitem__(self, items):
        found = self.array[_checked(items, self.array.shape)]
        return View(found) if found.ndim else int(found)

    def __setitem__(self, items, value):
        self.array[_checked(items, self.array.shape)] = value


class Piece(View):
    def __init__(self, whole, shape, index):
        super().__init__(whole[_window(shape, index)])
        self.grid, self.index = Grid(self, shape), index

    def load(self):
        return self.grid[0, 0]

    def store(self, tile):
        self.grid[0, 0] = tile


def _window(sizes, index):
    return tuple(slice(at * size, (at + 1) * size) for at, size in zip(index, sizes, strict=True))


def _counts(array, sizes):
    return [-(-extent // size) for extent, size in zip(array.shape, sizes, strict=True)]


class Grid:
    """A subscript names every axis, and gives a tile or a list of them."""

    def __init__(self, view, shape, padding=0):
        self.array, self.shape, self.padding = view.array, shape, padding
        self.sizes = (1,) * (self.array.ndim - len(shape)) + shape

    def _parts(self, items):
        counts = _counts(self.array, self.sizes)
        chosen = [np.arange(count)[item] for count, item in zip(counts, _checked(items, counts), strict=True)]
        return [self.array[_window(self.sizes, at)] for at in itertools.product(*map(np.ravel, chosen))]

    def _padded(self, part):
        tile = np.full(self.sizes, self.padding, part.dtype)
        tile[tuple(map(slice, part.shape))] = part
        return tile.reshape(self.shape).view(Tile)

    def __getitem__(self, items):
        tiles = list(map(self._padded, self._parts(items)))
        return tiles if any(isinstance(item, slice) for item in items) else tiles[0]

    def __setitem__(self, items, tile):
        (part,) = self._parts(items)
        part[...] = np.broadcast_to(tile, self.sizes)[tuple(map(slice, part.shape))]


def _cast(dtype):
    return lambda value: np.asarray(value).astype(dtype).view(Tile)


def _pipeline(*rows, stages):
    return zip(*rows, strict=False) if len(rows) > 1 else rows[0]


def _map(function, tile, *others):
    return np.reshape([function(each, *others) for each in tile.ravel().tolist()], tile.shape)


def _scan(function, tile, axis):
    return np.apply_along_axis(lambda line: list(itertools.accumulate(line, function)), axis, tile)


_TYPES = {"i32": np.int32, **dict.fromkeys(("f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"), np.float64)}
_IB = SimpleNamespace(
    **{name: _cast(dtype) for name, dtype in _TYPES.items()},
    function=lambda function: function,
    barrier=lambda: None,
    thread_id=lambda: CHOSEN_THREAD,
    block=SimpleNamespace(broadcast=bool),
    shared=lambda shape, type: View(type(np.zeros(shape)).view(np.ndarray)),
    tiles=Grid,
    matmul=lambda a, b, sums, precision: a.astype(np.float64) @ b + sums,
    tile=SimpleNamespace(
        arange=lambda count: np.arange(count, dtype=np.int32).view(Tile),
        full=lambda shape, value, type: type(np.full(shape, value)),
        zeros=lambda shape, type: type(np.zeros(shape)),
        where=lambda *operands: np.where(*operands).view(Tile),
        map=_map,
        scan=_scan,
        pipeline=_pipeline,
    ),
)


def run(source, launch, outcome):
    """Runs a kernel on a launch's NumPy arrays."""
    text = source.text.replace("import inbounds as ib", "")
    text = re.sub(r"(\[|, )-1(?=[],])", r"\1LAST", text)
    names = {"ib": _IB, "LAST": _LAST}
    exec(text, names)
    out, *others = (View(each) if isinstance(each, np.ndarray) else each for each in launch.arguments)
    if source.piece:
        places = itertools.product(*map(range, _counts(out.array, source.piece)))
        outs = [Piece(out.array, source.piece, index) for index in places]
    for own in outs if source.piece else [out]:
        names["kernel"](own, *others)
