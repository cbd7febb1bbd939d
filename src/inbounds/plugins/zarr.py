"""A zarr codec that stores each chunk as an HTJ2K codestream, and codes a batch of chunks in one call."""

import asyncio
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import zarr

import inbounds as ib
from inbounds import image
from inbounds.batching import validation
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.codecs.jpeg2000.encoder.options import as_jpeg2000_options
from inbounds.image.core.encoder_input import MAX_BITS
from inbounds.image.core.extras import require
from inbounds.image.transcoding.from_part1 import with_comments
from inbounds.plugins.zarr_chunks import image_shape
from inbounds.plugins.zarr_decoding import ChunkRead, decode_chunks
from inbounds.plugins.zarr_fill import FillMask, exact_mask, unwritten_mask

require("zarr", "`inbounds.plugins.zarr`")

from packaging.version import Version  # noqa: E402  (which zarr needs)
from zarr.abc.codec import ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin  # noqa: E402  (not in zarr 2)
from zarr.core.common import concurrent_map  # noqa: E402
from zarr.registry import register_codec  # noqa: E402

from inbounds.plugins import zarr_partial_writes  # noqa: E402

__all__ = ["Htj2kCodec", "configure"]

NAME = "inbounds.htj2k"

# The device and the limits are keys of zarr's configuration, since they are no part of an array's metadata.
_DEVICE, _LIMITS = "inbounds.device", "inbounds.limits"
_MERGED = (
    "a write to part of a stored chunk of a lossy zarr array is stored losslessly, so that the rest of the "
    "chunk loses nothing more; write whole chunks, once each, to keep the array small"
)
_STEPS_PER_DB, _STEPS_PER_BIT = 4, 64  # Chunks whose targets round to the same step are coded in one call.

# Earlier versions misplace the result of a partial decode if an orthogonal selection drops an axis.
_PartialDecode: Any = (
    ArrayBytesCodecPartialDecodeMixin if Version(zarr.__version__) >= Version("3.1.6") else object
)


def configure(device: str = "cpu", batch_size: int = 256, limits: image.Limits = DEFAULT_LIMITS) -> Any:
    """Set the device that codes chunks, the number of chunks in a batch, and the limits of a batch.

    The batch size holds for the arrays that are opened from now on. As a context manager, it puts zarr's
    configuration back at the end.
    """
    batch_size = validation.at_least("batch_size", batch_size, 1)
    if not isinstance(limits, image.Limits):
        raise TypeError(f"limits must be an image.Limits, not {type(limits).__name__}")
    return zarr.config.set(
        {_DEVICE: ib.device(device), _LIMITS: limits, "codec_pipeline.batch_size": batch_size}
    )


@dataclass(frozen=True, kw_only=True)
class Htj2kCodec(ArrayBytesCodec, _PartialDecode):
    """A zarr array's `serializer`, with the options of `image.encode`.

    It is lossless unless `step`, `bpp` or `psnr` is given.
    """

    is_fixed_size = False

    step: float | None = None
    bpp: float | None = None
    psnr: float | None = None
    bits: int | None = None
    levels: int | None = None
    colour_transform: bool | None = None

    def __post_init__(self) -> None:
        as_jpeg2000_options(
            {name: value for name, value in asdict(self).items() if name != "bits"}, is_ht=True
        )
        if self.bits is not None and validation.at_least("bits", self.bits, 1) > MAX_BITS:
            raise ValueError(f"bits must be at most {MAX_BITS}, not {self.bits}")

    @property
    def _is_lossy(self) -> bool:
        return bool(self.step or self.bpp or self.psnr)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        given, known = data.get("configuration", {}), [field.name for field in fields(cls)]
        if not isinstance(given, dict) or not given.keys() <= set(known):
            raise ValueError(f"the configuration of {NAME} may hold {', '.join(known)}, not {given!r:.200}")
        try:
            return cls(**given)
        except (TypeError, OverflowError) as error:
            raise ValueError(f"the configuration of {NAME} is not valid: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        given = {name: np.asarray(value).item() for name, value in asdict(self).items() if value is not None}
        return {"name": NAME, "configuration": given}

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        """Check the array's type. zarr calls this for codecs inside a shard too, which `validate` misses."""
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
        triples = [(chunk, None, spec) for chunk, spec in chunks_and_specs]
        zarr_partial_writes.note_decoded(chunk for chunk, _, _ in triples)
        return await _decode(triples)

    async def decode_partial(self, batch_info: Iterable[tuple[Any, Any, Any]]) -> list[Any]:
        wanted, concurrency = list(batch_info), zarr.config.get("async.concurrency")
        chunks = await concurrent_map(wanted, lambda getter, _, spec: getter.get(spec.prototype), concurrency)
        return await _decode([(chunk, *rest) for chunk, (_, *rest) in zip(chunks, wanted, strict=True)])

    async def encode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> list[Any]:
        pairs = list(chunks_and_specs)
        merged = zarr_partial_writes.take_merged(len(pairs))
        if all(chunk is None for chunk, _ in pairs):
            return [None] * len(pairs)
        return await asyncio.to_thread(self._encode, pairs, merged, zarr.config.get(_DEVICE, "cpu"))

    def _encode(self, pairs: list[tuple[Any, Any]], merged: frozenset[int], device: str) -> list[Any]:
        """Encode a batch, in which `merged` indexes the partial writes. A chunk that is None stays None."""
        groups: dict[Htj2kCodec, dict[int, ib.Array]] = defaultdict(dict)
        comments: dict[int, list[bytes]] = {}
        for place, (chunk, spec) in enumerate(pairs):
            if chunk is None:
                continue
            codec, samples = self, chunk.as_numpy_array()
            if place in merged and self._is_lossy:
                warnings.warn(_MERGED, stacklevel=1)
                codec = self._lossless()
            samples, mask = codec._mask_fill(samples, spec.fill_value)
            if mask:
                codec, comments[place] = codec._allowing_for(mask), mask.comments
            native = samples.astype(samples.dtype.newbyteorder("="), copy=False)
            groups[codec][place] = ib.to_device(native.reshape(image_shape(chunk.shape)), device)
        results = [None] * len(pairs)
        for codec, images in groups.items():
            for place, file in zip(images, codec._encode_images([*images.values()]), strict=True):
                stream = with_comments(file, comments[place]) if place in comments else file
                results[place] = pairs[place][1].prototype.buffer.from_bytes(stream)
        return results

    def _mask_fill(self, samples: ib.Array, fill_value: Any) -> tuple[ib.Array, FillMask | None]:
        """The samples to encode, and the mask of any cells whose fill value the encoder would not keep."""
        if self.bits is not None:
            lowest = -(1 << self.bits - 1) if samples.dtype.kind == "i" else 0
            if not 0 <= int(fill_value) - lowest < 1 << self.bits and (
                mask := exact_mask(samples, fill_value)
            ):
                return np.where(mask.cells, samples.dtype.type(0), samples), mask
        return samples, unwritten_mask(samples, fill_value) if self._is_lossy else None

    def _allowing_for(self, mask: FillMask) -> Self:
        """The codec with which a masked chunk still meets this codec's `psnr` or `bpp`."""
        size = mask.cells.size
        if self.psnr is not None:
            # Padding is easy to code, so the whole chunk's error is charged to the other samples.
            margin = 10 * math.log10(size / max(size - np.count_nonzero(mask.cells), 1))
            return replace(self, psnr=self.psnr + math.ceil(margin * _STEPS_PER_DB) / _STEPS_PER_DB)
        if self.bpp is not None:
            pixels = math.prod(image_shape(mask.cells.shape)[:2])
            spent = 8 * sum(4 + len(body) for body in mask.comments) / pixels
            return replace(
                self, bpp=max(self.bpp - math.ceil(spent * _STEPS_PER_BIT) / _STEPS_PER_BIT, self.bpp / 2)
            )
        return self

    def _lossless(self) -> Self:
        return replace(self, step=None, bpp=None, psnr=None)

    def _encode_images(self, images: list[ib.Array]) -> list[bytes]:
        try:
            return image.encode_batch(images, "htj2k", **asdict(self))
        except image.EncodeError as error:
            if self.psnr is None:
                raise image.EncodeError(f"a chunk of the zarr array: {error.cause}") from None
        # Lossless coding meets a `psnr` that lossy coding cannot.
        return self._lossless()._encode_images(images)


async def _decode(triples: list[tuple[Any, ...]]) -> list[Any]:
    """Decode a batch of (bytes, selection or None, `ArraySpec`). A chunk that is not stored stays None.

    The work runs in a thread, so that zarr's event loop fetches other batches meanwhile.
    """
    reads = [
        ChunkRead(chunk.as_numpy_array(), spec.shape, spec.dtype.to_native_dtype(), selection)
        for chunk, selection, spec in triples
        if chunk is not None
    ]
    device, limits = zarr.config.get(_DEVICE, "cpu"), zarr.config.get(_LIMITS, DEFAULT_LIMITS)
    results = iter(await asyncio.to_thread(decode_chunks, reads, device, limits) if reads else ())
    return [
        None if chunk is None else spec.prototype.nd_buffer.from_numpy_array(next(results))
        for chunk, _, spec in triples
    ]


register_codec(NAME, Htj2kCodec)
zarr_partial_writes.track_shards(lambda codec: isinstance(codec, Htj2kCodec) and codec._is_lossy)
