"""A zarr codec that stores each chunk as an HTJ2K codestream, and codes a batch of chunks in one call."""

import asyncio
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import zarr

import inbounds as ib
from inbounds import image
from inbounds.image import arguments
from inbounds.image.extras import require
from inbounds.image.jpeg2000.encoder.options import as_options
from inbounds.image.pictures import MAX_BITS

require("zarr", "`inbounds.plugins.zarr`")

from zarr.abc.codec import ArrayBytesCodec  # noqa: E402  (which zarr 2 lacks)
from zarr.registry import register_codec  # noqa: E402

__all__ = ["Htj2kCodec", "configure"]

NAME = "inbounds.htj2k"

_DEVICE = "inbounds.device"  # In zarr's configuration: where an array is read is no part of its metadata.
_MOST_CHANNELS = 4

Pairs = list[tuple[Any, Any]]
"""Chunks, each with its `ArraySpec`."""


def configure(device: str = "cpu", batch_size: int = 256) -> Any:
    """Sets where chunks are coded, and how many at a time in the arrays that are opened from now on.

    As a context manager, it puts zarr's configuration back at the end.
    """
    batch_size = arguments.at_least("batch_size", batch_size, 1)
    return zarr.config.set({_DEVICE: ib.device(device), "codec_pipeline.batch_size": batch_size})


@dataclass(frozen=True, kw_only=True)
class Htj2kCodec(ArrayBytesCodec):
    """An array's `serializer`. The options are those of `image.encode`: without the first three, lossless."""

    is_fixed_size = False

    step: float | None = None
    bpp: float | None = None
    psnr: float | None = None
    bits: int | None = None
    levels: int | None = None
    colour_transform: bool | None = None

    def __post_init__(self) -> None:
        as_options({name: value for name, value in asdict(self).items() if name != "bits"}, is_ht=True)
        if self.bits is not None and arguments.at_least("bits", self.bits, 1) > MAX_BITS:
            raise ValueError(f"bits must be at most {MAX_BITS}, not {self.bits}")

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        given = {name: np.asarray(value).item() for name, value in asdict(self).items() if value is not None}
        return {"name": NAME, "configuration": given}

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        """Unlike `validate`, zarr calls it for the codecs inside a shard too."""
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.kind not in "biu":
            raise ValueError(f"HTJ2K holds integers of up to {MAX_BITS} bits, not {dtype}")
        if 8 * dtype.itemsize > MAX_BITS and self.bits is None:
            raise ValueError(f"HTJ2K holds up to {MAX_BITS} bits, so an array of {dtype} must give `bits`")
        if self.bits is not None and self.bits > 8 * dtype.itemsize:
            raise ValueError(f"bits must be at most {8 * dtype.itemsize} for {dtype}, not {self.bits}")
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size of an HTJ2K chunk depends on its contents")

    async def decode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> list[Any]:
        return await _in_one_call(_decode, list(chunks_and_specs))

    async def encode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> list[Any]:
        return await _in_one_call(self._encode, list(chunks_and_specs))

    def _encode(self, pairs: Pairs, device: str) -> list[Any]:
        chunks = [chunk.as_numpy_array().reshape(_picture_shape(chunk.shape)) for chunk, _ in pairs]
        native = [chunk.astype(chunk.dtype.newbyteorder("="), copy=False) for chunk in chunks]
        pictures = [ib.to_device(each, device) for each in native]
        try:
            files = image.encode_batch(pictures, "htj2k", **asdict(self))
        except image.EncodeError as error:
            raise image.EncodeError(f"a chunk of the zarr array: {error.cause}") from None
        return [spec.prototype.buffer.from_bytes(file) for file, (_, spec) in zip(files, pairs, strict=True)]


async def _in_one_call(code: Callable[[Pairs, str], list[Any]], pairs: Pairs) -> list[Any]:
    """A chunk that is not stored is None, and stays so. Meanwhile zarr's event loop fetches other batches."""
    stored = [pair for pair in pairs if pair[0] is not None]
    results = iter(await asyncio.to_thread(code, stored, zarr.config.get(_DEVICE, "cpu")) if stored else ())
    return [None if chunk is None else next(results) for chunk, _ in pairs]


def _picture_shape(chunk: tuple[int, ...]) -> tuple[int, ...]:
    """A short last axis holds channels, and the planes of a volume lie one under another."""
    sides = [side for side in chunk if side != 1] or [1]
    channels = [sides.pop()] if len(sides) > 2 and sides[-1] <= _MOST_CHANNELS else []
    return math.prod(sides[:-1]), sides[-1], *channels


def _decode(pairs: Pairs, device: str) -> list[Any]:
    try:
        pictures = image.decode_batch([chunk.as_numpy_array() for chunk, _ in pairs], device)
    except image.DecodeError as error:  # zarr does not tell a codec which chunk it has.
        cause = f"a chunk of the zarr array: {error.cause}"
        raise image.DecodeError(error.kind, cause, error.offset) from None
    return [_as_chunk(picture.numpy(), spec) for picture, (_, spec) in zip(pictures, pairs, strict=True)]


def _as_chunk(samples: ib.Array, spec: Any) -> Any:
    dtype, shape = spec.dtype.to_native_dtype(), _picture_shape(spec.shape)
    if samples.shape != shape or not np.can_cast(samples.dtype, np.uint8 if dtype.kind == "b" else dtype):
        found = f"{samples.dtype} of shape {samples.shape}, not {dtype} of shape {shape}"
        raise image.DecodeError("damaged", f"a chunk of the zarr array holds {found}", None)
    return spec.prototype.nd_buffer.from_numpy_array(np.asarray(samples, dtype).reshape(spec.shape))


register_codec(NAME, Htj2kCodec)
