"""A vote among the threads of a GPU's block."""

import inbounds as ib


@ib.function
def first_thread(condition: bool) -> int:
    """Return the first thread of the block for which a condition holds, or the block's size."""
    votes = ib.shared(ib.block_size() // 32, ib.u32)
    own = ib.warp.ballot(condition)
    if ib.lane_id() == 0:
        votes[ib.warp_id()] = own
    ib.barrier()
    first = ib.i32(ib.block_size())
    for warp in ib.unroll(reversed(range(len(votes)))):
        first = 32 * warp + ib.ctz(votes[warp]) if votes[warp] else first
    return int(ib.block.broadcast(first))
