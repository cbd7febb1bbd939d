"""Copies the contributions of each wanted code-block from its file into one run of the chunk's bytes."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.block_data import SegmentRole
from inbounds.image.codecs.jpeg2000.part1.block_style import PREFIX_BYTES, WORK_KEYS, work_key


@ib.kernel
def gather(
    data: ib.Array,
    keys: ib.Array,
    origins: ib.Array,
    blocks: ib.Array,
    contribution_lists: ib.Array,
    contributions: ib.Array,
    files: ib.Ragged,
) -> None:
    """Gather one code-block per thread.

    Also store its file offset, and a key that sorts Part 1 blocks by work.
    """
    index = ib.global_id()
    block, block_list = blocks[index].copy(), contribution_lists[index].copy()
    file, out = files[block.image], data[block.start :][: block_list.size]
    keys[index] = (
        work_key(block.samples, block.passes, block_list.size)
        if block.passes and not block.length
        else WORK_KEYS - 1
    )
    origins[index] = contributions[block_list.first].start if block_list.first >= 0 else 0
    at, segment, link = 0, 0, block_list.first
    while link >= 0:
        contribution = contributions[link].copy()
        if contribution.role == SegmentRole.NEW_SEGMENT:
            at += PREFIX_BYTES
            segment = at
        source, target = file[contribution.start :][: contribution.length], out[at:][: contribution.length]
        for k in range(contribution.length):
            target[k] = source[k]
        at += contribution.length
        if segment:
            for k in range(PREFIX_BYTES):
                out[segment - PREFIX_BYTES + k] = at - segment >> 8 * k
        link = contribution.next
