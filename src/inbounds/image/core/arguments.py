"""Checks the options of the public functions, and converts them to the values that kernels take."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.streams import Streams
from inbounds.batching.validation import at_least, between, one_of
from inbounds.image.core.options import ALL_LAYERS, MAX_REDUCE, ColorOverride, ContainerOptions
from inbounds.image.core.stream_spec import NO_SPEC, StreamSpec

Region: TypeAlias = Sequence[int]
"""A region is (y0, x0, y1, x1), in pixels of the image at full size."""
Regions: TypeAlias = Region | Iterable[Region | None] | Callable[[Any], Any] | None
"""If this is a function, it gets the (height, width) of each file and returns their regions."""
Color: TypeAlias = Literal["rgb", "ycbcr"] | None
Filter: TypeAlias = Literal["bilinear", "nearest"]
Tables: TypeAlias = bytes | Iterable[bytes | None] | None

_COLORS = {None: ColorOverride.AS_DECLARED, "rgb": ColorOverride.RGB, "ycbcr": ColorOverride.YCBCR}
_MAX_FRAME = 1 << 62
_MAX_PADDED_SIDE = 1 << 24
_SINGLE_INPUTS = (bytes, bytearray, memoryview, str, os.PathLike)
# This has the strides of a full array of regions, so that both use the same compiled kernel.
_NO_REGIONS = np.zeros((1, 4), np.int64)[:0]


def as_reduce(reduce: Any) -> int:
    return min(at_least("reduce", reduce, 0), MAX_REDUCE)


def as_layers(layers: Any) -> int:
    return ALL_LAYERS if layers is None else min(at_least("layers", layers, 1), ALL_LAYERS)


def as_color(color: Any) -> ColorOverride:
    color = color.lower() if isinstance(color, str) else color
    one_of("color", color, _COLORS)
    return _COLORS[color]


def as_container_options(
    frame: Any, stored: Any = False, rescale: Any = False, display: Any = False
) -> ContainerOptions:
    if stored and (rescale or display):
        raise ValueError("give only one of stored and " + ("display" if display else "rescale"))
    number = None if frame is None else between("frame", frame, 0, _MAX_FRAME)
    return ContainerOptions(number, bool(stored), bool(rescale), bool(display))


def as_list(files: Any, function: str) -> Streams:
    if isinstance(files, ib.Slices):
        return files
    is_bytes = isinstance(files, np.ndarray) and files.ndim == 1 and files.dtype == np.uint8
    if is_bytes or isinstance(files, _SINGLE_INPUTS) or hasattr(files, "read"):
        if isinstance(files, ib.Files):
            raise TypeError(f"{function} takes no `ib.Files`: pass the paths, or `files.read()[0]`")
        raise TypeError(f"{function} takes a list of files; decode takes a single one")
    return list(files)


def as_regions(regions: Any, count: int, may_overhang: bool = False) -> ib.Array:
    """Return a row for each file, which is all 0 for the whole image. For None, return no rows."""
    if regions is None:
        return _NO_REGIONS
    expected = "a region is four integers (y0, x0, y1, x1)"
    try:
        given = regions if hasattr(regions, "shape") else list(regions)
        is_whole = [region is None for region in given] if isinstance(given, list) else []
        rows = np.asarray(
            [(0, 0, 1, 1) if each is None else each for each in given] if any(is_whole) else given
        )
    except (TypeError, ValueError):
        raise ValueError(f"{expected}, not {regions!r}") from None
    if rows.size == count == 0:
        return _NO_REGIONS
    if rows.dtype.kind not in "iu" or rows.ndim not in (1, 2) or rows.shape[-1] != 4:
        raise ValueError(f"{expected}, not {regions!r}")
    if rows.ndim == 2 and len(rows) != count:
        raise ValueError(f"there are {len(rows)} regions for {count} files")
    checked = np.empty((count, 4), np.int64)
    checked[:] = rows
    starts, ends = checked[:, :2], checked[:, 2:]
    is_far = (starts < -_MAX_PADDED_SIDE) | (ends > _MAX_PADDED_SIDE) if may_overhang else starts < 0
    if np.count_nonzero(is_wrong := is_far | (ends <= starts)):
        wrong = tuple(checked[is_wrong.any(axis=1).argmax()].tolist())
        rule = "y0 < y1 and x0 < x1, within 2^24" if may_overhang else "0 <= y0 < y1 and 0 <= x0 < x1"
        raise ValueError(f"a region (y0, x0, y1, x1) needs {rule}, not {wrong}")
    if any(is_whole):
        checked[is_whole] = 0
    return checked


def as_spec(tables: Any, count: int) -> StreamSpec:
    """Return the spec for the option `tables`: one stream for all files, or one or None for each."""
    if tables is None:
        return NO_SPEC
    is_shared = isinstance(tables, bytes | bytearray | memoryview | np.ndarray)
    try:
        given = [tables] if is_shared else list(tables)
        if not set(map(type, given)) <= {bytes}:
            given = [b"" if each is None else memoryview(each).tobytes() for each in given]
    except TypeError:
        raise TypeError(f"tables must be bytes, or bytes or None for each file, not {tables!r:.40}") from None
    if not is_shared and len(given) != count:
        raise ValueError(f"there are {len(given)} tables for {count} files")
    return StreamSpec(options={"tables": given})


def as_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size must be a number or (height, width), not {size!r}")
    return at_least("size", sides[0], 1), at_least("size", sides[1], 1)


def as_flips(flips: Any, count: int) -> ib.Array:
    """Return a pair of bools (vertical, horizontal) for each file."""
    pairs = np.zeros((count, 2), bool)
    try:
        given = np.asarray(False if flips is None else flips)
    except ValueError:  # Some files have a bool, and others a pair.
        mixed = [(False, each) if np.ndim(each) == 0 else each for each in flips]
        given = np.asarray(mixed if all(np.shape(each) == (2,) for each in mixed) else None)
    if given.shape not in ((), (count,), (count, 2)) or (given.size and given.dtype.kind not in "biu"):
        raise ValueError(f"flips must be a bool, or a pair (vertical, horizontal), for each of {count} files")
    pairs[:, slice(None) if given.ndim == 2 else 1] = given
    return pairs


def as_turns(turns: Any, count: int) -> ib.Array:
    """Return a number of quarter turns, from 0 to 3, for each file."""
    if turns is None:
        return np.zeros(count, np.int64)
    return _integers(turns, count, f"turns must be an integer, or one for each of {count} files") % 4


def as_orient(orient: Any, count: int) -> Any:
    """Return whether to apply each file's own Exif orientation, or the orientation to apply to each."""
    if isinstance(orient, bool | np.bool_):
        return bool(orient)
    expected = f"orient must be a bool, or an orientation from 1 to 8 for each of {count} files"
    orientations = _integers(orient, count, expected)
    if ((orientations < 1) | (orientations > 8)).any():
        raise ValueError(expected)
    return orientations


def _integers(values: Any, count: int, expected: str) -> ib.Array:
    given = np.asarray(values)
    if given.shape not in ((), (count,)) or (given.size and given.dtype.kind not in "iu"):
        raise ValueError(expected)
    return np.broadcast_to(given, count).astype(np.int64)


def is_nearest(filter: Any, reduce: Any) -> bool:
    """Return whether the option `filter` is "nearest"."""
    one_of("filter", filter, ("bilinear", "nearest"))
    if filter == "nearest" and reduce == "auto":
        raise ValueError('reduce="auto" blends samples, so it cannot go with filter="nearest"')
    return bool(filter == "nearest")


def is_by_depth(scale: Any) -> bool:
    """Return whether the option `scale` is "depth"."""
    if isinstance(scale, str) and scale != "depth":
        raise ValueError(f'scale must be a number, one for each channel, or "depth", not {scale!r}')
    return isinstance(scale, str)


def as_affine(channels: int, scale: Any, mean: Any, std: Any, dtype: Any, fill: Any = None) -> ib.Array:
    """Return (sample * scale - mean) / std as a factor and an offset for each channel, and then its `fill`.

    With `scale="depth"` they apply to samples that have been mapped to the range from 0 to 255. They take
    that to the range from 0 to 1, or to the whole range of an integer `dtype`.
    """
    columns, black, is_float = [], 0, dtype is ib.bf16 or dtype.kind == "f"
    if is_by_depth(scale):
        black, white = (0, 1) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        scale = (white - black) / 255
    for name, value, default in (("scale", scale, 1), ("mean", mean, 0), ("std", std, 1), ("fill", fill, 0)):
        column = np.asarray(default if value is None else value, np.float64).reshape(-1)
        if channels and len(column) not in (1, channels):
            raise ValueError(f"{name} has {len(column)} values for {channels} channels")
        may_be_nan = name == "fill" and is_float
        if not (may_be_nan or np.isfinite(column).all()) or (name == "std" and not column.all()):
            raise ValueError(f"{name} must be finite{' and not 0' * (name == 'std')}, not {value!r}")
        columns.append(column[:channels])
    scales, means, deviations, fills = columns
    affine = np.empty((channels, 3), np.float32)
    affine[:, 0], affine[:, 1], affine[:, 2] = scales / deviations, (black - means) / deviations, fills
    return affine


def as_dtype(dtype: Any) -> Any:
    """Return the NumPy type for a tensor, or `ib.bf16`. A type of torch's is recognised by its name."""
    name = str(dtype).removeprefix("torch.")
    if name in ("bfloat16", "bf16"):
        return ib.bf16
    try:
        found = np.dtype(name if dtype is None or type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        found = None
    if found is None or found.kind not in "fiu" or found.itemsize > (8 if found.kind == "f" else 4):
        raise ValueError(f"dtype must be a float type, or an integer type of up to 32 bits, not {dtype!r}")
    return found


def check_out(out: Any, shape: tuple[int, ...], dtype: Any) -> None:
    def name(of: Any) -> str:
        return "bfloat16" if of is ib.bf16 else str(of).removeprefix("torch.")

    if not hasattr(out, "shape") or not hasattr(out, "dtype"):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if tuple(out.shape) != shape or name(out.dtype) != name(dtype):
        found = f"{name(out.dtype)} of shape {tuple(out.shape)}"
        raise ValueError(f"out must be {name(dtype)} of shape {shape}, not {found}")
