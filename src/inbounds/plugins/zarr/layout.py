"""Works out from an array's metadata how its chunks are found and decoded, and refuses what we lack."""

import math
from typing import Any, NamedTuple

import numpy as np

from inbounds.batching.errors import DecodeError
from inbounds.plugins.zarr.metadata import Codec, Metadata, invalid, unsupported
from inbounds.plugins.zarr.selection import Shape, dense_strides
from inbounds.plugins.zarr.stages import (
    CHECKSUM_BYTES,
    Crc32c,
    Decompress,
    Delta,
    Rearrange,
    Stage,
    byte_swap,
)

_COMPRESSORS = {
    "blosc": "blosc",
    "gzip": "gzip",
    "lz4": "lz4-block",
    "zlib": "zlib",
    "zstd": "zstd",
    "imagecodecs_blosc": "blosc",
    "imagecodecs_deflate": "zlib",
    "imagecodecs_lz4": "lz4-block",
    "imagecodecs_lz4f": "lz4",
    "imagecodecs_lzw": "lzw",
    "imagecodecs_zlib": "zlib",
    "imagecodecs_zlibng": "zlib",
    "imagecodecs_zstd": "zstd",
}
"""For each of zarr's compressors, the name that `decompress` has for it."""
_PICTURES = {
    "inbounds.htj2k": (),
    "imagecodecs_htj2k": ("skipres",),
    "imagecodecs_jpeg2k": ("skipres",),
    "imagecodecs_jpegls": (),
    "imagecodecs_png": (),
    "imagecodecs_jpeg": ("header", "tables", "colorspace_data", "colorspace_jpeg"),
}
"""For each picture codec, the options that would change what is decoded."""
_LZ4_HEADER_BYTES = 4
_MAX_SIDE, _MAX_AXES = 1 << 61, 32  # Sums of coordinates then fit 64 bits.
_INDEX_ENTRY_BYTES = 16


class Sharding(NamedTuple):
    """One level of shards. The shapes are in the array's axes."""

    shard: Shape
    inner: Shape
    entry_strides: Any
    """How many entries of the index lie between neighbouring inner chunks along each axis."""
    entry_type: str
    has_checksum: bool
    is_index_at_start: bool

    @property
    def index_bytes(self) -> int:
        entries = math.prod(self.shard) // math.prod(self.inner)
        return entries * _INDEX_ENTRY_BYTES + CHECKSUM_BYTES * self.has_checksum


class Picture(NamedTuple):
    """A picture codec, which gives chunks of this shape and type."""

    shape: Shape
    dtype: np.dtype[Any]
    planar: bool | None


class Layout:
    """A stored chunk passes through `host_stages`, any `picture` codec and `stages`, in that order.

    The result is the chunk with its axes in the order of `axes`, in native byte order.
    """

    def __init__(self, metadata: Metadata, most_bytes: int) -> None:
        """`most_bytes` bounds a decoded chunk and a shard's index."""
        if metadata.dtype.kind not in "biufc":
            raise unsupported(f"the data type {metadata.dtype}, which is not a number")
        self.dtype, self.shardings = metadata.dtype.newbyteorder("="), list[Sharding]()
        sides = (*metadata.shape, *metadata.chunks)
        if len(metadata.shape) > _MAX_AXES or max(sides, default=0) > _MAX_SIDE:
            raise unsupported(f"an array of over {_MAX_AXES} dimensions, or with a side of over 2**61")
        self.chunk = _as_shape(metadata.chunks, len(metadata.shape))
        self.axes = tuple(range(len(self.chunk)))[:: -1 if metadata.order == "F" else 1]
        codecs = self._take_shards(metadata.codecs, most_bytes)
        self.chunk_bytes = math.prod(self.chunk) * self.dtype.itemsize
        _check_size("a chunk", self.chunk_bytes, most_bytes)
        self.stored_shape = self._in_order(self.chunk)

        encoding = _Encoding(self.stored_shape, metadata.dtype, metadata.order)
        for codec in codecs:
            encoding.add(codec)
        self.picture, self.stored_bytes, self.is_size_exact = (
            encoding.picture,
            encoding.size,
            encoding.is_exact,
        )
        """A stored chunk has `stored_bytes`, or at most so many unless `is_size_exact`."""
        self.stages, self.host_stages = encoding.stages[::-1], encoding.host_stages[::-1]

    def _in_order(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.axes)

    def _take_shards(self, codecs: list[Codec], most_bytes: int) -> list[Codec]:
        """Take the leading transpositions and shards, and return the codecs of the innermost chunks."""
        while codecs and codecs[0].name in ("transpose", "sharding_indexed"):
            (name, options), *codecs = codecs
            if name == "transpose":
                self.axes = tuple(self.axes[axis] for axis in _as_order(options, len(self.axes)))
            elif codecs:
                raise unsupported(f"the codec {codecs[0].name!r:.80} applied to whole shards")
            else:
                self.shardings.append(sharding := self._sharding(options, most_bytes))
                self.chunk, codecs = sharding.inner, Codec.parse_all(options.get("codecs"))
        return codecs

    def _sharding(self, options: dict[str, Any], most_bytes: int) -> Sharding:
        inner, shard = _as_shape(options.get("chunk_shape"), len(self.axes)), self._in_order(self.chunk)
        if any(side % part for side, part in zip(shard, inner, strict=True)):
            raise invalid(f"chunks of shape {inner} do not divide shards of shape {shard}")
        grid = tuple(side // part for side, part in zip(shard, inner, strict=True))
        _check_size("a shard's index", math.prod(grid) * _INDEX_ENTRY_BYTES, most_bytes)
        codecs = Codec.parse_all(options.get("index_codecs", ["bytes", "crc32c"]))
        if (names := [codec.name for codec in codecs]) not in (["bytes"], ["bytes", "crc32c"]):
            raise unsupported(f"a shard index with the codecs {names!r:.200}")
        if (location := options.get("index_location", "end")) not in ("start", "end"):
            raise invalid(f"the index_location is {location!r:.80}")
        places = sorted(range(len(grid)), key=self.axes.__getitem__)
        inner, strides = tuple(inner[at] for at in places), dense_strides(grid)[places]
        entry_type = _byte_order(codecs[0].options) + "i8"
        return Sharding(self.chunk, inner, strides, entry_type, len(codecs) > 1, location == "start")


class _Encoding:
    """Follows a chunk through its codecs as a writer does, and lists the stages that undo them."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any], order: str | None) -> None:
        """`order` is None in format 3, where an array has no byte order until it becomes bytes."""
        self.stages: list[Stage] = []
        self.host_stages: list[Stage] = []
        self.picture: Picture | None = None
        self.size, self.is_exact = math.prod(shape) * dtype.itemsize, True
        self._shape, self._dtype, self._order = shape, dtype.newbyteorder("="), order
        self._is_array, self._is_swapped = True, False
        if order:
            self._swap(dtype)

    def add(self, codec: Codec) -> None:
        name, options = codec
        if name in _COMPRESSORS:
            self._compress(name, options)
        elif name in _PICTURES and self._is_array:
            self._code_picture(name, options)
        elif name == "crc32c":
            self._add_bytes_stage(Crc32c(options.get("location") == "start"))
            self.size += CHECKSUM_BYTES
        elif name == "shuffle" and self.is_exact:
            self._shuffle(options.get("elementsize", 4))
        elif name == "bytes" and self._is_array and not self._order:
            self._swap(self._dtype.newbyteorder(_byte_order(options)))
            self._is_array = False
        elif name == "transpose" and self._is_array:
            order = _as_order(options, len(self._shape))
            shape, self._shape = self._shape, tuple(self._shape[axis] for axis in order)
            strides = dense_strides(self._shape)[np.argsort(order).tolist()] * self._dtype.itemsize
            self.stages.append(Rearrange(shape, tuple(strides.tolist()), self._dtype.itemsize))
        elif name == "delta" and self.is_exact and (self._is_array or self._order):
            self._differentiate(*_types_of(options))
        elif name == "quantize":
            dtype, stored = _types_of(options)
            if dtype != stored:
                raise unsupported(f"the codec 'quantize' where its `astype` stores {dtype} as {stored}")
        elif name != "bitround":
            is_known = name in (*_PICTURES, "shuffle", "bytes", "transpose", "delta", "sharding_indexed")
            raise unsupported(f"the codec {name!r:.80}" + " after the codecs before it" * is_known)

    def _add_bytes_stage(self, stage: Stage) -> None:
        """A decompressor or a picture codec plans its work on the host, so its input must be made there."""
        on_host = self.picture or self.host_stages or (isinstance(stage, Decompress) and not self.is_exact)
        (self.host_stages if on_host else self.stages).append(stage)
        self._is_array = False

    def _lose_size(self) -> None:
        """No encoder makes a chunk larger than this, even with comments and profiles."""
        if self.is_exact:
            self.size, self.is_exact = 4 * self.size + (1 << 20), False

    def _compress(self, name: str, options: dict[str, Any]) -> None:
        codec = "deflate" if name == "imagecodecs_deflate" and options.get("raw") else _COMPRESSORS[name]
        has_header = name == "lz4" or (name == "imagecodecs_lz4" and bool(options.get("header")))
        self._add_bytes_stage(Decompress(codec, _LZ4_HEADER_BYTES * has_header, self.size, self.is_exact))
        self._lose_size()

    def _code_picture(self, name: str, options: dict[str, Any]) -> None:
        for option in _PICTURES[name]:
            if options.get(option):
                raise unsupported(f"the codec {name!r} with the option {option!r}")
        if self._order == "F" or self._is_swapped:  # Writers disagree on what the picture then holds.
            raise unsupported(f"the codec {name!r} in a format 2 array of order 'F' or of big-endian numbers")
        planar = False if name == "inbounds.htj2k" else options.get("planar")
        self.picture = Picture(self._shape, self._dtype, None if planar is None else bool(planar))
        self._is_array = False
        self._lose_size()

    def _shuffle(self, planes: Any) -> None:
        if type(planes) is not int or self.size % max(planes, 1):
            raise invalid(f"a chunk of {self.size:,} bytes cannot be shuffled in elements of {planes!r:.80}")
        if planes > 1:
            self._add_bytes_stage(Rearrange((self.size // planes, planes), (1, self.size // planes)))

    def _differentiate(self, dtype: np.dtype[Any], stored: np.dtype[Any]) -> None:
        kinds = {dtype.kind, stored.kind}
        are_numbers = (kinds <= {"i", "u"} or kinds == {"f"}) and stored.itemsize <= dtype.itemsize <= 8
        if not are_numbers or (
            self.size % dtype.itemsize if self._order else dtype.itemsize != self._dtype.itemsize
        ):
            raise unsupported(f"the codec 'delta' from {dtype} to {stored} in an array of {self._dtype}")
        count, self._dtype = self.size // dtype.itemsize, stored.newbyteorder("=")
        if self._order:
            self._swap(dtype)
        self.stages.append(Delta(count, self._dtype, dtype.newbyteorder("=")))
        self.size = count * stored.itemsize
        if self._order:  # The filter also flattens the chunk.
            self._shape = (count,)
            self._swap(stored)

    def _swap(self, dtype: np.dtype[Any]) -> None:
        """Change between the native byte order and that of this type."""
        if not dtype.isnative:
            self.stages.append(byte_swap(self.size, dtype.itemsize // (2 if dtype.kind == "c" else 1)))
            self._is_swapped = True


def _as_shape(sides: Any, ndim: int) -> Shape:
    is_list = isinstance(sides, list | tuple) and len(sides) == ndim
    if not is_list or not all(type(side) is int and side > 0 for side in sides):
        raise invalid(f"the shape of a chunk is {sides!r:.200}")
    return tuple(sides)


def _as_order(options: dict[str, Any], ndim: int) -> list[int]:
    order = options.get("order")
    is_list = isinstance(order, list | tuple) and all(type(axis) is int for axis in order)
    if order is None or not is_list or sorted(order) != list(range(ndim)):
        raise invalid(f"{order!r:.200} is not an order of {ndim} axes")
    return list(order)


def _byte_order(options: dict[str, Any]) -> Any:
    if (endian := options.get("endian", "little")) not in ("little", "big"):
        raise invalid(f"the byte order is {endian!r:.80}")
    return "<" if endian == "little" else ">"


def _types_of(options: dict[str, Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """Return the types that a filter takes and gives."""
    dtype, stored = options.get("dtype"), options.get("astype")
    names = str(dtype), str(dtype if stored is None else stored)
    try:
        return np.dtype(names[0]), np.dtype(names[1])
    except (TypeError, ValueError, SyntaxError):
        raise invalid(f"a filter has the data types {names!r:.200}") from None


def _check_size(subject: str, size: int, most: int) -> None:
    if size > most:
        raise DecodeError(
            "unsupported", f"{subject} has {size:,} bytes: the limit is {most:,} decoded bytes", None
        )
