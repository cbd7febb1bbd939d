"""Cuts a batch into chunks, and keeps several in flight so that planning, upload and decoding overlap."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import TypeAlias

import numpy as np

import inbounds as ib
from inbounds.image.core.batch import Batch
from inbounds.image.core.chunking import split_into_chunks, streams
from inbounds.image.core.decoder import Chunk, Decoder
from inbounds.image.core.prefetch import Prefetcher
from inbounds.image.core.shape import shape_of

Deliver: TypeAlias = Callable[[Chunk, ib.Array, ib.Array], None]


def decode_files(batch: Batch, deliver: Deliver, keeps_pixels: bool) -> None:
    """Decode the files that have no problem yet, and wait for them.

    `deliver` gets each chunk with what its `launch` gives, and may queue more work on the chunk's stream.
    Unless it keeps the pixels, they count as scratch memory. If memory runs out, it gets those files again.
    """
    _Run(batch, deliver, keeps_pixels, batch.error_codes == 0).complete()


def try_file(batch: Batch, index: int) -> bool:
    """Decode one file that has no problem yet, only to find out whether it has one."""
    _Run(batch, lambda *_: None, False, np.arange(len(batch.error_codes)) == index).complete()
    return not batch.error_codes[index]


class _Run:
    """When memory runs out, the rest goes one chunk at a time, each of half the size that failed."""

    def __init__(self, batch: Batch, deliver: Deliver, keeps_pixels: bool, is_pending: ib.Array) -> None:
        self.batch, self.deliver = batch, deliver
        self.keeps_pixels, self.is_pending = keeps_pixels, is_pending
        self.at_once = min(decoder.chunks_in_flight for decoder in batch.decoders)
        self.room = 1.0
        """The fraction of a usual chunk that one may take."""
        self.in_flight: deque[tuple[Chunk, ib.Stream]] = deque()

    def complete(self) -> None:
        while failure := self._attempt():
            self._economise(*failure)

    def _attempt(self) -> tuple[Decoder, ib.Array, str] | None:
        """Gives the files that found no memory, and the message: the error would hold their chunk."""
        own = streams.on(self.batch.job.device, self.at_once)
        parts = list(self._cut())
        plans = Prefetcher([partial(plan_chunk, *part) for part in parts], self._depth(parts))
        try:
            for (decoder, members), stream in zip(parts, cycle(own)):
                if self.at_once == 1:  # Then not even a plan is made beside another chunk.
                    self._finish_all_but(0)
                try:
                    self._start(plans.take(), stream)
                except MemoryError as error:
                    return decoder, members, str(error)
                self.is_pending[members] = False
        finally:  # Queued copies use the staging buffers, which must outlive them.
            plans.close()
            self._finish_all_but(0)
        return None

    def _depth(self, parts: list[tuple[Decoder, ib.Array]]) -> int:
        """Planning has a thread for each file, so chunks of a few large files are planned side by side."""
        if len(parts) < 2:
            return 0
        return min(2 * (self.at_once - 1), (ib.settings.cpu_threads - 1) // len(parts[0][1]))

    def _start(self, chunk: Chunk | None, stream: ib.Stream) -> None:
        self._finish_all_but(self.at_once - 1)
        if chunk:
            self.in_flight.append((chunk, stream))
            with stream:
                self.deliver(chunk, *chunk.launch())

    def _finish_all_but(self, count: int) -> None:
        while len(self.in_flight) > count:
            _finish(*self.in_flight[0])  # If this runs out of memory, its verdicts are still to be collected.
            self.in_flight.popleft()

    def _cut(self) -> Iterator[tuple[Decoder, ib.Array]]:
        """The decoder and the files of each chunk."""
        (sound,) = (self.is_pending & (self.batch.error_codes == 0)).nonzero()
        if len(sound) == 1:
            yield self.batch.decoder_of(sound[0]), sound
            return
        for number, decoder in enumerate(self.batch.decoders):
            files, shares = sound[self.batch.owners[sound] == number], decoder.chunk_cost(self.keeps_pixels)
            for members in split_into_chunks(files, decoder.header_infos["variants"], shares / self.room):
                yield decoder, members

    def _economise(self, decoder: Decoder, members: ib.Array, shortage: str) -> None:
        ib.release_memory()
        if len(members) > 1:
            self.room = min(self.room, float(decoder.chunk_cost(self.keeps_pixels)[members].sum())) / 2
        elif self.at_once == 1:
            raise self._no_room(int(members[0]), shortage)
        self.at_once = 1

    def _no_room(self, index: int, shortage: str) -> ib.OutOfMemoryError:
        job, shapes = self.batch.job, self.batch.shapes
        name = job.files.names.get(index) or (f"file {index} of the batch" if job.numbered else "an image")
        done = shapes[~self.is_pending & (job.error_codes == 0)]
        held = sum(height * width * channels * size for height, width, channels, size, *_ in done.tolist())
        beside = f"beside {held:,} bytes of decoded images" if self.keeps_pixels and held else "on its own"
        subject = f"{name}, of shape {shape_of(shapes[index])}"
        return ib.OutOfMemoryError(f"there is no memory to decode {subject}, {beside}: {shortage}")


def plan_chunk(decoder: Decoder, members: ib.Array) -> Chunk | None:
    """A file that proves bad leaves its tables unfinished, so the others are planned again."""
    while len(members):
        if chunk := decoder.plan(members):
            return chunk
        members = members[decoder.job.error_codes[members] == 0]
    return None


def _finish(chunk: Chunk, stream: ib.Stream) -> None:
    stream.synchronize()
    chunk.collect()
