"""What tile code means, in NumPy. The interpreter cannot say: it gets tiles as code for single threads."""

import functools
import itertools
import re
from types import SimpleNamespace

import numpy as np

from differential.outcomes import Fault
from differential.tile_kernels import CHOSEN_THREAD


class Tile(np.ndarray):
    is_data = True  # A tile that has just been loaded has a mask here, which is false for its padding.

    def __getitem__(self, items):
        indices = [each for each in _as_tuple(items) if isinstance(each, np.ndarray)]
        if any((each < 0).any() for each in indices):
            raise Fault
        return super().__getitem__(items)

    def filled(self, value):
        return np.where(self.is_data, self, value).view(Tile)

    def shared(self):
        return self

    def __iadd__(self, other):
        return self + other

    def __ixor__(self, other):
        return self ^ other


def _as_tuple(items):
    return items if isinstance(items, tuple) else (items,)


def _checked(items, shape):
    """An index or a slice for each of the first axes. Only -1, if written so, counts from the end."""
    items = _as_tuple(items)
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
        if _has_tile(items):
            return self.update(items, 0, None)
        found = self.array[_checked(items, self.array.shape)]
        return View(found) if found.ndim else int(found)

    def __setitem__(self, items, value):
        if _has_tile(items):
            self.update(items, value, lambda old, new: new)
        else:
            self.array[_checked(items, self.array.shape)] = value

    def update(self, items, value, function):
        """Applies a function to each element that tiles name, and gives the old values.

        It skips an index that is padding, and clips a value that is.
        """
        *indices, values = np.broadcast_arrays(*items, value)
        is_inside = np.all([(at >= 0) & (at < n) for at, n in zip(indices, self.array.shape, strict=True)], 0)
        is_wanted = is_inside | getattr(value, "is_data", True)
        is_data = functools.reduce(
            np.logical_and, (getattr(each, "is_data", True) for each in items), is_wanted
        )
        old = np.zeros(values.shape, self.array.dtype)
        for at in map(tuple, np.argwhere(np.broadcast_to(is_data, old.shape))):
            place = _checked(tuple(each[at] for each in indices), self.array.shape)
            old[at] = self.array[place]
            if function:
                self.array[place] = function(old[at], values[at])
        return old.view(Tile)


def _has_tile(items):
    return any(np.ndim(item) for item in _as_tuple(items))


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
        is_data, inside = np.zeros(self.sizes, bool), tuple(map(slice, part.shape))
        tile[inside], is_data[inside] = part, True
        tile = tile.reshape(self.shape).view(Tile)
        tile.is_data = is_data.reshape(self.shape)
        return tile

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


def _scan(function, given, axis, reverse=False):
    order = slice(None, None, -1 if reverse else 1)
    lines = zip(*(np.moveaxis(each, axis, 0)[order] for each in _as_tuple(given)), strict=True)
    if not isinstance(given, tuple):
        function = lambda a, b, of_numbers=function: (np.vectorize(of_numbers)(*a, *b),)  # noqa: E731
    columns = zip(*itertools.accumulate(lines, function), strict=True)
    results = tuple(np.moveaxis(np.array(each)[order], 0, axis).view(Tile) for each in columns)
    return results if isinstance(given, tuple) else results[0]


def _argsort(tile, axis, descending):
    return np.argsort(-tile if descending else tile, axis, stable=True)


def _random_bits(seed, offsets):
    """The first word of Philox 4x32-10."""
    a, b, c, d = offsets.astype(np.uint64), 0, np.uint64(0), 0
    for step in range(10):
        first, second = ((key + step * weyl) % 2**32 for key, weyl in ((seed, 0x9E3779B9), (0, 0xBB67AE85)))
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = q >> 32 ^ b ^ first, q % 2**32, p >> 32 ^ d ^ second, p % 2**32
    return a


def _masked(items, mask):
    """The indices, with the mask in the place of their padding."""
    *indices, mask = np.broadcast_arrays(*items, mask)
    tiles = [np.array(each).view(Tile) for each in indices]
    tiles[0].is_data = mask
    return tuple(tiles), mask


def _load(view, items, mask, other):
    indices, mask = _masked(items, mask)
    return np.where(mask, view[indices], other)


def _store(view, items, value, mask):
    view[_masked(items, mask)[0]] = value


def _atomic(function):
    return lambda view, items, value: view.update(items, value, function)


_ATOMICS = {
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    **{"add": np.add, "min": min, "max": max, "exchange": lambda old, new: new},
}
_TYPES = {"i32": np.int32, **dict.fromkeys(("f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"), np.float64)}
_IB = SimpleNamespace(
    **{name: _cast(dtype) for name, dtype in _TYPES.items()},
    **{f"atomic_{name}": _atomic(function) for name, function in _ATOMICS.items()},
    random=SimpleNamespace(bits=_random_bits),
    function=lambda function: function,
    barrier=lambda: None,
    thread_id=lambda: CHOSEN_THREAD,
    shared=lambda shape, type: View(type(np.zeros(shape)).view(np.ndarray)),
    tiles=Grid,
    matmul=lambda a, b, sums, precision: a.astype(np.float64) @ b + sums,
    tile=SimpleNamespace(
        arange=lambda count: np.arange(count, dtype=np.int32).view(Tile),
        full=lambda shape, value, type: type(np.full(shape, value)),
        zeros=lambda shape, type: type(np.zeros(shape)),
        where=lambda *operands: np.where(*operands).view(Tile),
        load=_load,
        store=_store,
        map=_map,
        scan=_scan,
        argsort=_argsort,
        sort=lambda tile, axis, descending: np.take_along_axis(tile, _argsort(tile, axis, descending), axis),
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
        try:
            names["kernel"](own, *others)
        except IndexError as error:  # of a tile
            raise Fault from error
