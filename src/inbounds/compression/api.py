"""The public function, which checks its arguments."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.background import create_context
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.batching.oom import releases_on_oom
from inbounds.batching.streams import Streams
from inbounds.batching.validation import Errors, one_of
from inbounds.compression.batch import Batch
from inbounds.compression.decompressor import CODECS, decompressor_for


@releases_on_oom
def decompress(
    streams: Iterable[Any],
    codec: str,
    device: str = "cpu",
    sizes: int | Iterable[int] | None = None,
    errors: Errors = "raise",
    *,
    limits: Limits = DEFAULT_LIMITS,
) -> Sequence[Any]:
    """Decompress each stream, and return an array of `uint8` for each on the device.

    `streams` is a list of `bytes` or other host buffers, or an `ib.Slices`. `sizes` gives the most bytes that
    they may decompress to: one number for all, or one for each. Without it, the sizes come from the streams'
    headers or from a pass that only counts. With `errors="return"`, a bad stream's place holds its
    DecodeError.
    """
    one_of("codec", codec, CODECS)
    one_of("errors", errors, ("raise", "return"))
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be a compression.Limits, not {type(limits).__name__}")
    create_context(device := ib.device(device))
    inputs = _as_streams(streams)
    batch = Batch(decompressor_for(codec, device), inputs, _as_sizes(sizes, len(inputs)), limits)
    return batch.run(errors)


def _as_streams(streams: Any) -> Streams:
    if isinstance(streams, ib.Slices):
        return streams
    if isinstance(streams, ib.Files):
        raise TypeError("decompress does not read files; pass the slices of `slices, errnos = files.read()`")
    is_array = hasattr(streams, "__dlpack__") and getattr(streams, "ndim", 0) == 1 and streams.dtype != object
    if is_array or isinstance(streams, bytes | bytearray | memoryview | str | os.PathLike):
        raise TypeError("decompress takes a list of streams; put a single one in a list")
    streams = list(streams)
    return streams if set(map(type, streams)) <= {bytes} else list(map(_as_bytes, streams))


def _as_bytes(stream: Any) -> Any:
    try:
        view = memoryview(stream)
    except TypeError:
        view = _host_array(stream).data
    return np.frombuffer(view.toreadonly(), np.uint8) if view.c_contiguous else view.tobytes()


def _host_array(stream: Any) -> ib.Array:
    """Return a view of an array that has no buffer protocol, such as a tensor."""
    if not hasattr(stream, "__dlpack__"):
        raise TypeError(f"a stream must be bytes or an array, not {type(stream).__name__}") from None
    if (device := ib.array_info(stream).device) != "cpu":
        raise TypeError(f"a stream must be in host memory, not on {device}") from None
    return ib.to_device(stream, "cpu")


def _as_sizes(sizes: Any, count: int) -> ib.Array | None:
    if sizes is None:
        return None
    given = np.asarray([*sizes] if isinstance(sizes, Iterator) else sizes)
    if given.dtype.kind not in "iu" and given.size:
        raise TypeError(f"sizes must be integers, not {given.dtype}")
    if given.shape not in ((), (count,)):
        raise ValueError(
            f"sizes must be a number, or have one for each stream: its shape is {given.shape}, not {(count,)}"
        )
    if (column := np.full(count, given, np.int64)).min(initial=0) < 0:
        raise ValueError("sizes must be from 0 to 2**63 - 1")
    return column
