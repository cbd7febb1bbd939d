"""Cuts a batch into chunks, and gives them streams."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import inbounds as ib


class _PerCore:
    def __init__(self, mebibytes: int) -> None:
        self._each = mebibytes

    def __get__(self, *_: object) -> int:
        return min(max(32, self._each * ib.settings.cpu_threads), 512) << 20


CPU_CHUNK: Any = _PerCore(16)
"""As a form's attribute, the bytes in a chunk on the CPU. Each launch must have work for every core."""
CPU_ENCODER_CHUNK: Any = _PerCore(32)
"""Much of this is room for the longest possible code-blocks, which is never touched."""


def split_into_chunks(files: ib.Array, variants: ib.Array, shares: ib.Array) -> Iterator[ib.Array]:
    """The files of each chunk. They take the same kernel variants, and their shares add up to at most 1."""
    variants = variants[files]
    # `np.unique` imports `numpy.ma`, and a child that was forked meanwhile would wait for that for ever.
    for variant in sorted(set(variants.tolist())):
        alike = files[variants == variant]
        ends = shares[alike].cumsum()
        first = 0
        while first < len(alike):
            last = max(int(ends.searchsorted(1 + (ends[first - 1] if first else 0), "right")), first + 1)
            yield alike[first:last]
            first = last


class _Streams(threading.local):
    """Each thread keeps its streams: they are slow to make, and the memory pool is ordered by them."""

    def __init__(self) -> None:
        self._made: dict[str, list[ib.Stream]] = {}

    def on(self, device: str, count: int) -> list[ib.Stream]:
        streams = self._made.setdefault(device, [])
        streams.extend(ib.Stream(device) for _ in range(count - len(streams)))
        return streams[:count]


streams = _Streams()


@contextlib.contextmanager
def own_stream(device: str) -> Iterator[None]:
    """For work outside the chunks, which is waited for, and waits for nobody else's."""
    (stream,) = streams.on(device, 1)
    try:
        with stream:
            yield
    finally:
        stream.synchronize()
