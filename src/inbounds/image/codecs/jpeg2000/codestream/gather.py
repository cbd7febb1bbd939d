"""Copies the pieces of each wanted code-block out of its file, into one run of the chunk's bytes."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.block_data import Role
from inbounds.image.codecs.jpeg2000.part1.block_style import PREFIX_BYTES, WORK_KEYS, work_key


@ib.kernel
def gather(
    data: ib.Array,
    keys: ib.Array,
    origins: ib.Array,
    blocks: ib.Array,
    chains: ib.Array,
    pieces: ib.Array,
    files: ib.Ragged,
) -> None:
    """Also notes where each block starts in its file, and a key that sorts Part 1 blocks by their work."""
    index = ib.global_id()
    block, chain = blocks[index].copy(), chains[index].copy()
    file, out = files[block.image], data[block.start :][: chain.size]
    keys[index] = (
        work_key(block.samples, block.passes, chain.size)
        if block.passes and not block.length
        else WORK_KEYS - 1
    )
    origins[index] = pieces[chain.first].start if chain.first >= 0 else 0
    at, segment, link = 0, 0, chain.first
    while link >= 0:
        piece = pieces[link].copy()
        if piece.role == Role.NEW_SEGMENT:
            at += PREFIX_BYTES
            segment = at
        source, target = file[piece.start :][: piece.length], out[at:][: piece.length]
        for k in range(piece.length):
            target[k] = source[k]
        at += piece.length
        if segment:
            for k in range(PREFIX_BYTES):
                out[segment - PREFIX_BYTES + k] = at - segment >> 8 * k
        link = piece.next
