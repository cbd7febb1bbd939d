"""The CPU's decoder: a thread for each stream."""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.matches import RUN, copy_run, store_run
from inbounds.compression.packbits.packets import unpack


@ib.kernel
def unpack_serially(chunk: ChunkArrays, writes: bool) -> None:
    """Decode a stream, or without `writes` only measure it."""
    index = ib.block_id()
    source, capacity = chunk.source(index), chunk.streams[index].capacity
    writer = _RunWriter(chunk.target(index) if writes else chunk.out, writes)
    outcome, _ = unpack(source, 0, len(source), 0, capacity, writer)
    chunk.record(index, outcome, writes)


@ib.struct
class _RunWriter:
    """Stores `RUN` bytes at once wherever there is room for them."""

    out: ib.Array
    writes: bool

    def fill(self, at: int, count: int, value: ib.u8) -> None:
        if at + count + RUN <= len(self.out):
            for done in range(0, count, RUN):
                store_run(self.out, at + done, (value,) * RUN)
        elif self.writes:
            for done in range(count):
                self.out[at + done] = value

    def copy(self, at: int, count: int, literals: ib.Array) -> None:
        if count + RUN <= min(len(self.out) - at, len(literals)):
            for done in range(0, count, RUN):
                copy_run(self.out, at + done, literals, done)
        elif self.writes:
            for done in range(count):
                self.out[at + done] = literals[done]
