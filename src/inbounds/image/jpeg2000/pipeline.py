"""Cuts a batch into chunks, and keeps several in flight so that planning, upload and decoding overlap."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np

import inbounds as ib
from inbounds.image.jpeg2000.batch import Batch
from inbounds.image.jpeg2000.chunk import Chunk
from inbounds.image.jpeg2000.planning import Plan, scratch_bytes
from inbounds.image.jpeg2000.tables import Need


def decode_files(
    batch: Batch, device: str, deliver: Callable[[Chunk, ib.Array, ib.Array], None], keeps_pixels: bool
) -> None:
    """Decode the files that have no problem yet, and wait for them.

    `deliver` gets each chunk with what its `launch` gives, and may queue more work on the chunk's stream.
    Unless it keeps the pixels, they count as scratch memory.
    """
    in_flight: deque[tuple[Chunk, ib.Stream]] = deque()
    try:
        for members, stream in zip(
            _cut(batch, keeps_pixels), cycle(_streams.on(device, batch.form.chunks_in_flight))
        ):
            if len(in_flight) == batch.form.chunks_in_flight:
                _finish(*in_flight.popleft())
            if chunk := _plan(batch, members, device):
                in_flight.append((chunk, stream))
                with stream:
                    deliver(chunk, *chunk.launch())
    finally:  # Queued copies use the staging buffers, which must outlive them.
        while in_flight:
            _finish(*in_flight.popleft())


def try_file(batch: Batch, index: int, device: str) -> bool:
    """Decode one file that has no problem yet, only to find out whether it has one."""
    if chunk := _plan(batch, np.array([index]), device):
        (stream,) = _streams.on(device, 1)
        try:
            with stream:
                chunk.launch()
        finally:
            _finish(chunk, stream)
    return not batch.problems[index]


def _cut(batch: Batch, keeps_pixels: bool) -> Iterator[ib.Array]:
    """The files of each chunk. They take the same kernel variants, and fit the form's bounds together."""
    (files,) = (batch.problems == 0).nonzero()
    if len(files) == 1:
        yield files
        return
    variants = batch.summaries["variants"][files]
    scratch = scratch_bytes(batch.needs) + (0 if keeps_pixels else batch.needs[:, Need.PIXEL_BYTES])
    shares = np.maximum(
        batch.needs[:, Need.BYTES] / batch.form.chunk_bytes, scratch / batch.form.chunk_scratch
    )
    for variant in np.unique(variants):
        alike = files[variants == variant]
        ends = shares[alike].cumsum()
        first = 0
        while first < len(alike):
            last = max(int(ends.searchsorted(1 + (ends[first - 1] if first else 0), "right")), first + 1)
            yield alike[first:last]
            first = last


def _plan(batch: Batch, members: ib.Array, device: str) -> Chunk | None:
    """A file with a bad packet header leaves its tables unfinished, so the others are planned again."""
    while len(members):
        with ib.span("packets"):
            plan = Plan(batch, members, device)
        if not plan.is_spoilt:
            return Chunk(batch, plan, device)
        members = members[batch.problems[members] == 0]
    return None


def _finish(chunk: Chunk, stream: ib.Stream) -> None:
    stream.synchronize()
    chunk.collect()


class _Streams(threading.local):
    """Each thread keeps its streams: they are slow to make, and the memory pool is ordered by them."""

    def __init__(self) -> None:
        self._made: dict[str, list[ib.Stream]] = {}

    def on(self, device: str, count: int) -> list[ib.Stream]:
        streams = self._made.setdefault(device, [])
        streams.extend(ib.Stream(device) for _ in range(count - len(streams)))
        return streams[:count]


_streams = _Streams()
