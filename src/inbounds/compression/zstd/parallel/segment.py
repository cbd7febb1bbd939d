"""A segment: the next blocks of each stream of a chunk, as many as the scratch memory holds."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.compression.zstd.headers import Block
from inbounds.compression.zstd.sequences import RepeatedOffsets

MAX_BYTE = 255


@ib.struct
class Task(Record):
    """The host's plan for a block. Literals and sequences that cannot fit in the output get no room."""

    block: Block
    stream: int
    literals_at: int
    literal_room: int
    sequences_at: int
    sequence_room: int
    references_at: int
    """Where the references of all its stream's blocks start."""
    starts_run: bool
    """One GPU block copies the matches of a run of tasks in turn."""
    is_deferred: bool
    """Whether it is executed before the output of earlier blocks is known, and so gives references."""


@ib.struct
class Extent(Record):
    """What the GPU finds out about a block."""

    size: int
    repeated: RepeatedOffsets
    """At first the offsets after the block, in terms of those before it. Then the offsets before it."""
    start: int = 0
    origin: int = 0
    written: int = 0
    """How much of the block fits in the output. It is 0 after an error."""
    references_at: int = 0
    is_complete: bool = False
    """Whether it is all written, and no error has been found by the time that it is placed."""


@ib.struct
class Sequence(Record):
    """The ends count from the start of the block's literals and of its output."""

    literals_end: ib.i32
    end: ib.i32
    offset: ib.u32


@ib.struct
class Segment:
    tasks: ib.Array
    first_tasks: ib.Array
    """The tasks of stream `k` are from `first_tasks[k]` to `first_tasks[k + 1]`."""
    error_codes: ib.Array
    extents: ib.Array
    literals: ib.Array
    sequences: ib.Array
    references: ib.Array
    """For each byte of a deferred block, its value, or `MAX_BYTE` plus how far before the block that lies."""

    def sequences_of(self, task: Task) -> ib.Array:
        return self.sequences[task.sequences_at :][: task.sequence_room]
