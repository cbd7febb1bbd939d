"""Decodes a batch chunk by chunk, in smaller chunks if memory runs out."""

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import split_into_chunks
from inbounds.batching.prefetch import Prefetcher
from inbounds.batching.scheduler import LAST_WAIT, ChunkTask, Scheduler
from inbounds.batching.validation import Errors
from inbounds.image.core.batch import Batch
from inbounds.image.core.decoder import Chunk, Decoder
from inbounds.image.core.results import DecodedImages
from inbounds.image.core.shape import shape_of

Deliver: TypeAlias = Callable[[Chunk, ib.Array, ib.Array], None]
_Part: TypeAlias = tuple[Decoder, ib.Array]
"""The decoder of a chunk, and the indices of the chunk's files."""


def decode_files(batch: Batch, deliver: Deliver, keeps_pixels: bool) -> None:
    """Decode the files that have no error yet, and wait for them.

    `deliver` gets each chunk with what its `launch` returns, and may queue more work on the chunk's stream.
    Unless it keeps the pixels, they count as scratch memory. If memory runs out, it gets some files again.
    """
    _BatchRun(batch, deliver, keeps_pixels, batch.error_codes == 0).complete()


def decode_batches(batches: Iterable[tuple[Batch, Deliver]]) -> None:
    """Do `decode_files` without `keeps_pixels` on batches as they come, and wait only at the end.

    So the device works on one batch while the next is being read. If memory runs out, they go one by one.
    """
    batches, runs = iter(batches), list[_BatchRun]()
    with contextlib.ExitStack() as stack:
        scheduler = None
        for batch, deliver in batches:
            runs.append(run := _BatchRun(batch, deliver, False, batch.error_codes == 0))
            if not scheduler:
                scheduler = Scheduler(batch.job.device, run.max_in_flight, polls=False)
                stack.callback(scheduler.close)
            if not run.start_all(scheduler):
                break
        if scheduler:
            scheduler.finish()
    for run in runs:
        if np.count_nonzero(run.is_pending & (run.batch.error_codes == 0)):
            run.complete()
    for batch, deliver in batches:
        decode_files(batch, deliver, keeps_pixels=False)


def decode_images(batch: Batch, errors: Errors) -> DecodedImages:
    """Decode a batch and keep its pixels. With `errors="raise"`, the first bad file's error is raised."""
    decoded = DecodedImages(batch)
    if errors == "raise":
        batch.job.raise_first_error()
    decode_files(batch, lambda chunk, pixels, starts: decoded.add(chunk.members, pixels, starts), True)
    if errors == "raise":
        batch.job.raise_first_error()
    return decoded


def is_decodable(batch: Batch, index: int) -> bool:
    """Decode one file that has no error yet, only to find out whether it has one."""
    _BatchRun(batch, lambda *_: None, False, np.arange(len(batch.error_codes)) == index).complete()
    return not batch.error_codes[index]


def plan_chunk(decoder: Decoder, members: ib.Array) -> Chunk | None:
    """Plan a chunk. A file that proves bad leaves the tables unfinished, so the others are planned again."""
    while len(members):
        if chunk := decoder.plan(members):
            return chunk
        members = members[decoder.job.error_codes[members] == 0]
    return None


class _BatchRun:
    """Once memory has run out, the rest goes one chunk at a time, each of half the size that failed."""

    def __init__(self, batch: Batch, deliver: Deliver, keeps_pixels: bool, is_pending: ib.Array) -> None:
        self.batch, self.deliver = batch, deliver
        self.keeps_pixels, self.is_pending = keeps_pixels, is_pending
        self.max_in_flight = min([decoder.chunks_in_flight for decoder in batch.decoders], default=1)
        self.chunk_scale = 1.0
        """The size of a chunk, as a fraction of the usual size."""

    def complete(self) -> None:
        while failure := self._attempt():
            self._shrink_chunks(*failure)

    def start_all(self, scheduler: Scheduler) -> bool:
        """Start the chunks on a scheduler that other batches share. Return whether the memory sufficed."""
        try:
            for decoder, members in self._split():
                if chunk := plan_chunk(decoder, members):
                    scheduler.start(self._decode(chunk))
        except MemoryError:
            return False
        return True

    def _attempt(self) -> tuple[Decoder, ib.Array, str] | None:
        """Decode the pending files. If memory runs out, return the latest chunk's files and the message.

        The error itself is not returned, since its traceback would keep the chunk's memory.
        """
        parts, failure = self._split(), None
        scheduler = Scheduler(self.batch.job.device, self.max_in_flight, polls=False)
        plans = self._plan_ahead(parts) if len(parts) > 1 else None
        try:
            try:
                for decoder, members in parts:
                    if self.max_in_flight == 1:  # Memory may be short, so even planning waits.
                        scheduler.finish()
                    if chunk := plans.take() if plans else plan_chunk(decoder, members):
                        scheduler.start(self._decode(chunk))
                    del chunk
                scheduler.finish()
                return None
            except MemoryError as error:
                failure = decoder, members, str(error)
            scheduler.finish()
            return failure
        finally:
            if plans:
                plans.close()
            scheduler.close()

    def _decode(self, chunk: Chunk) -> ChunkTask:
        self.deliver(chunk, *chunk.launch())
        yield LAST_WAIT
        chunk.collect()
        self.is_pending[chunk.members] = False

    def _plan_ahead(self, parts: list[_Part]) -> Prefetcher[Chunk | None] | None:
        decoder, members = parts[0]
        spare = (ib.settings.cpu_threads - 1) // len(members) if decoder.plans_files_serially else 0
        depth = min(2 * (self.max_in_flight - 1), max(spare, decoder.min_plans_ahead))
        return Prefetcher([partial(plan_chunk, *part) for part in parts], depth) if depth else None

    def _split(self) -> list[_Part]:
        batch, parts = self.batch, []
        (pending,) = (self.is_pending & (batch.error_codes == 0)).nonzero()
        if len(pending) == 1:
            return [(batch.decoder_of(pending[0]), pending)]
        for number, decoder in enumerate(batch.decoders):
            files = pending[batch.owners[pending] == number]
            costs = decoder.chunk_cost(self.keeps_pixels) / self.chunk_scale
            for members in split_into_chunks(files, decoder.header_infos["variants"], costs):
                parts.append((decoder, members))
        return parts

    def _shrink_chunks(self, decoder: Decoder, members: ib.Array, message: str) -> None:
        ib.release_memory()
        if len(members) > 1:
            failed_size = float(decoder.chunk_cost(self.keeps_pixels)[members].sum())
            self.chunk_scale = min(self.chunk_scale, failed_size) / 2
        elif self.max_in_flight == 1:
            raise self._out_of_memory(int(members[0]), message)
        self.max_in_flight = 1

    def _out_of_memory(self, index: int, message: str) -> ib.OutOfMemoryError:
        job, shapes = self.batch.job, self.batch.shapes
        name = job.files.names.get(index) or (f"file {index} of the batch" if job.numbered else "an image")
        done = shapes[~self.is_pending & (job.error_codes == 0)]
        held = sum(height * width * channels * size for height, width, channels, size, *_ in done.tolist())
        beside = f"beside {held:,} bytes of decoded images" if self.keeps_pixels and held else "on its own"
        subject = f"{name}, of shape {shape_of(shapes[index])}"
        return ib.OutOfMemoryError(f"there is no memory to decode {subject}, {beside}: {message}")
