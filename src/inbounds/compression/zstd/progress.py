"""What a stream has produced so far, and the rules for the end of a block."""

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.batching.record import Record
from inbounds.compression.chunk import Outcome
from inbounds.compression.decompressor import UNKNOWN_SIZE
from inbounds.compression.error_codes import StreamError
from inbounds.compression.zstd.headers import CHECKSUM_BYTES, Block
from inbounds.compression.zstd.sequences import RepeatedOffsets


@ib.struct
class Progress(Record):
    size: int
    origin: int
    """Where the output of the current frame starts. No match may reach before it."""
    repeated: RepeatedOffsets

    def begin(self, block: Block) -> None:
        if block.starts_frame:
            self.origin = self.size
            self.repeated.assign(RepeatedOffsets())

    def finish(self, block: Block, size: int, capacity: int) -> int:
        """Add a block's output, and return an error code or 0."""
        self.size += size
        if self.size > capacity:
            return StreamError.TOO_LONG
        if block.has_successor or block.content_size in (UNKNOWN_SIZE, self.size - self.origin):
            return 0
        return StreamError.WRONG_SIZE


@ib.function
def checksum_error(block: Block, data: ib.Array, checksum: ib.u32) -> int:
    """Compare the checksum of a frame's output with the one that follows its last block."""
    return 0 if checksum == little_endian(data, block.end, CHECKSUM_BYTES) else StreamError.CHECKSUM


@ib.function
def outcome_of(block: Block, error_code: int, start: int, end: int, capacity: int) -> Outcome:
    """Return the outcome of a stream that stops at a block, which gives the bytes from `start` to `end`."""
    is_decoded = error_code in (0, StreamError.TOO_LONG, StreamError.WRONG_SIZE, StreamError.CHECKSUM)
    offset = block.end if error_code == StreamError.CHECKSUM else block.start
    return Outcome(min(end if is_decoded else start, capacity), error_code, offset if error_code else 0)
