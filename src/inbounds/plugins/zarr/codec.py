"""A zarr codec that stores each chunk as an HTJ2K codestream, and codes a batch of chunks in one call."""

import asyncio
import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import zarr
from zarr.abc.codec import ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin
from zarr.core.common import concurrent_map
from zarr.registry import register_codec

import inbounds as ib
from inbounds import image
from inbounds.batching import validation
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.core.encoder_input import MAX_BITS
from inbounds.plugins.zarr import partial_writes
from inbounds.plugins.zarr.codec_decoding import ChunkRead, decode_chunks
from inbounds.plugins.zarr.fill_masks import FillMask, exact_mask, unwritten_mask
from inbounds.plugins.zarr.pictures import image_shape

NAME, IMAGECODECS_NAME = "inbounds.htj2k", "imagecodecs_htj2k"
_OPTIONS = "step", "bpp", "psnr", "bits", "levels", "colour_transform"

# The device and the limits are keys of zarr's configuration, since they are no part of an array's metadata.
_DEVICE, _LIMITS = "inbounds.device", "inbounds.limits"
_MERGED = (
    "a write to part of a stored chunk of a lossy zarr array is stored losslessly, so that the rest of the "
    "chunk loses nothing more; write whole chunks, once each, to keep the array small"
)
_STEPS_PER_DB, _STEPS_PER_BIT = 4, 64  # Chunks whose targets round to the same step are coded in one call.

_LOSSY = (
    "this array asks for imagecodecs' lossy coding, but inbounds writes its chunks losslessly; "
    "import imagecodecs.zarr before opening the array to write with imagecodecs"
)
_RGB_CHANNELS, _MAX_RESOLUTIONS = 3, 33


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
class Htj2kCodec(ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin):
    """A zarr array's `serializer`, with the options of `image.encode`.

    It is lossless unless `step`, `bpp` or `psnr` is given. An array gets the codec name `imagecodecs_htj2k`
    if imagecodecs would read the same samples from it, and else `inbounds.htj2k`.
    """

    is_fixed_size = False

    step: float | None = None
    bpp: float | None = None
    psnr: float | None = None
    bits: int | None = None
    levels: int | None = None
    colour_transform: bool | None = None
    _keeps_name: bool = field(default=False, repr=False, compare=False)
    """If true, the codec is from an array's metadata, which must not change when it is written again."""

    def __post_init__(self) -> None:
        check = load(".codecs.jpeg2000.encoder.options:as_jpeg2000_options")
        check({name: value for name, value in self._options.items() if name != "bits"}, is_ht=True)
        if self.bits is not None and validation.at_least("bits", self.bits, 1) > MAX_BITS:
            raise ValueError(f"bits must be at most {MAX_BITS}, not {self.bits}")

    @property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    @property
    def _planar(self) -> bool | None:
        return False

    @property
    def _is_lossy(self) -> bool:
        return bool(self.step or self.bpp or self.psnr)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        given = data.get("configuration", {})
        if not isinstance(given, dict) or not given.keys() <= set(_OPTIONS):
            raise ValueError(
                f"the configuration of {NAME} may hold {', '.join(_OPTIONS)}, not {given!r:.200}"
            )
        try:
            return cls(**given, _keeps_name=True)
        except (TypeError, OverflowError) as error:
            raise ValueError(f"the configuration of {NAME} is not valid: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        given = {name: np.asarray(value).item() for name, value in self._options.items() if value is not None}
        return {"name": NAME, "configuration": given}

    def evolve_from_array_spec(self, array_spec: Any) -> Any:
        """Check the array's type, and choose the name. Unlike `validate`, this runs inside shards too."""
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.kind not in "biu":
            raise ValueError(f"HTJ2K holds integers of up to {MAX_BITS} bits, not {dtype}")
        if 8 * dtype.itemsize > MAX_BITS and self.bits is None:
            raise ValueError(f"HTJ2K holds up to {MAX_BITS} bits, so an array of {dtype} must give `bits`")
        if self.bits is not None and self.bits > 8 * dtype.itemsize:
            raise ValueError(f"bits must be at most {8 * dtype.itemsize} for {dtype}, not {self.bits}")
        # imagecodecs does not clamp lossy samples to their range, and applies no fill mask.
        if self._keeps_name or self._is_lossy or not _keeps_all(self.bits, dtype, array_spec.fill_value):
            return self
        # `bitspersample` is left out, since each codestream states its depth and older releases lack the
        # option. So is a single resolution, with which imagecodecs would write wrong samples.
        resolutions = int(self.levels) + 1 if self.levels else None
        rgb = None if self.colour_transform is None else bool(self.colour_transform)
        given = {"planar": False, "reversible": True, "rgb": rgb, "resolutions": resolutions}
        configuration = {name: value for name, value in given.items() if value is not None}
        return ImagecodecsHtj2kCodec(**self._options, configuration=configuration)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size of an HTJ2K chunk depends on its contents")

    async def decode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> list[Any]:
        triples = [(chunk, None, spec) for chunk, spec in chunks_and_specs]
        partial_writes.note_decoded(chunk for chunk, _, _ in triples)
        return await _decode(triples, self._planar)

    async def decode_partial(self, batch_info: Iterable[tuple[Any, Any, Any]]) -> list[Any]:
        wanted, concurrency = list(batch_info), zarr.config.get("async.concurrency")
        chunks = await concurrent_map(wanted, lambda getter, _, spec: getter.get(spec.prototype), concurrency)
        return await _decode(
            [(chunk, *rest) for chunk, (_, *rest) in zip(chunks, wanted, strict=True)], self._planar
        )

    async def encode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> list[Any]:
        pairs = list(chunks_and_specs)
        merged = partial_writes.take_merged(len(pairs))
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
            samples = chunk.as_numpy_array()
            codec, shape = self._coding_of(samples, spec.fill_value)
            if place in merged and self._is_lossy:
                warnings.warn(_MERGED, stacklevel=1)
                codec = self._lossless()
            samples, mask = codec._mask_fill(samples, spec.fill_value)
            if mask:
                codec, comments[place] = codec._allowing_for(mask), mask.comments
            native = samples.astype(samples.dtype.newbyteorder("="), copy=False)
            groups[codec][place] = ib.to_device(native.reshape(shape), device)
        results = [None] * len(pairs)
        for codec, images in groups.items():
            for place, file in zip(images, codec._encode_images([*images.values()]), strict=True):
                stream = (
                    load(".transcoding.from_part1:with_comments")(file, comments[place])
                    if place in comments
                    else file
                )
                results[place] = pairs[place][1].prototype.buffer.from_bytes(stream)
        return results

    def _coding_of(self, samples: ib.Array, fill_value: Any) -> tuple["Htj2kCodec", tuple[int, ...]]:
        """Return the codec that encodes a chunk, and the shape of its image."""
        return self, image_shape(samples.shape)

    def _mask_fill(self, samples: ib.Array, fill_value: Any) -> tuple[ib.Array, FillMask | None]:
        """The samples to encode, and the mask of any cells whose fill value the encoder would not keep."""
        if not _fits(self.bits, samples.dtype, fill_value) and (mask := exact_mask(samples, fill_value)):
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
            return image.encode_batch(images, "htj2k", **self._options)
        except image.EncodeError as error:
            if self.psnr is None:
                raise image.EncodeError(f"a chunk of the zarr array: {error.cause}") from None
        # Lossless coding meets a `psnr` that lossy coding cannot.
        return self._lossless()._encode_images(images)


@dataclass(frozen=True, kw_only=True)
class ImagecodecsHtj2kCodec(Htj2kCodec):
    """The codec with which zarr opens any array of `imagecodecs_htj2k`. It writes losslessly."""

    configuration: dict[str, Any] = field(default_factory=dict, hash=False)
    """imagecodecs' options, which go back into the metadata as they are."""

    @property
    def _planar(self) -> bool | None:
        planar = self.configuration.get("planar")
        return None if planar is None else bool(planar)

    @property
    def _asks_for_loss(self) -> bool:
        reversible = self.configuration.get("reversible")
        return bool(self.configuration.get("level")) if reversible is None else not reversible

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        if not isinstance(given := data.get("configuration", {}), dict):
            raise ValueError(f"the configuration of {IMAGECODECS_NAME} must be an object, not {given!r:.200}")
        bits, resolutions, rgb = map(given.get, ("bitspersample", "resolutions", "rgb"))
        return cls(
            bits=bits if type(bits) is int and 1 <= bits <= MAX_BITS else None,
            levels=resolutions - 1
            if type(resolutions) is int and 1 <= resolutions <= _MAX_RESOLUTIONS
            else None,
            colour_transform=None if rgb is None else bool(rgb),
            configuration=given,
        )

    def to_dict(self) -> dict[str, Any]:
        return {"name": IMAGECODECS_NAME, "configuration": dict(self.configuration)}

    def evolve_from_array_spec(self, array_spec: Any) -> Any:
        """Leave an array whose type or options we lack to imagecodecs' class, if that has been imported."""
        theirs, options = sys.modules.get("imagecodecs.zarr"), self.configuration
        is_ours = _keeps_all(None, array_spec.dtype.to_native_dtype(), 0) and not self._asks_for_loss
        if theirs and (not is_ours or options.get("skipres") or options.get("resilient")):
            return theirs.Htj2k.from_dict(self.to_dict())
        return self

    def _coding_of(self, samples: ib.Array, fill_value: Any) -> tuple[Htj2kCodec, tuple[int, ...]]:
        """Code the chunk so that imagecodecs, with the array's options, decodes the same samples."""
        if self._asks_for_loss:
            warnings.warn(_LOSSY, stacklevel=1)
        height, width, channels = (*image_shape(samples.shape), 1)[:3]
        transforms = channels >= _RGB_CHANNELS and self.colour_transform is not False
        if self._planar or (self._planar is None and not transforms):  # It would give the channels as planes.
            width, channels, transforms = width * channels, 1, False
        bits = self.bits if _keeps_all(self.bits, samples.dtype, fill_value) else None
        shape = (height, width, channels)[: 2 + (channels > 1)]
        return Htj2kCodec(bits=bits, levels=self.levels, colour_transform=transforms), shape


def _fits(bits: int | None, dtype: np.dtype[Any], value: Any) -> bool:
    """Return whether a codestream of this depth holds a value."""
    return bits is None or 0 <= int(value) + (dtype.kind == "i") * (1 << bits - 1) < 1 << bits


def _keeps_all(bits: int | None, dtype: np.dtype[Any], fill_value: Any) -> bool:
    """Return whether a codestream of this depth decodes to an array's own type, and holds its fill value."""
    depth = bits or 8 * dtype.itemsize
    is_own_type = dtype.kind in "iu" and depth <= MAX_BITS and -(-depth // 8) == dtype.itemsize
    return is_own_type and _fits(bits, dtype, fill_value)


async def _decode(triples: list[tuple[Any, ...]], planar: bool | None) -> list[Any]:
    """Decode a batch of (bytes, selection or None, `ArraySpec`). A chunk that is not stored stays None.

    The work runs in a thread, so that zarr's event loop fetches other batches meanwhile.
    """
    reads = [
        ChunkRead(chunk.as_numpy_array(), spec.shape, spec.dtype.to_native_dtype(), selection, planar)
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
register_codec(IMAGECODECS_NAME, ImagecodecsHtj2kCodec)
# If imagecodecs' class is registered too, zarr would warn and take either. The user's own setting still wins.
zarr.config.update_defaults({"codecs": {IMAGECODECS_NAME: f"{__name__}.{ImagecodecsHtj2kCodec.__name__}"}})
partial_writes.track_shards(lambda codec: isinstance(codec, Htj2kCodec) and codec._is_lossy)
