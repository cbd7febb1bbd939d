"""Copies the pieces of each wanted code-block out of its file, into one run of the chunk's bytes."""

import inbounds as ib
from inbounds.image.jpeg2000.codestream.pieces import Role
from inbounds.image.jpeg2000.part1.schedule import PREFIX_BYTES, groups_in
from inbounds.image.jpeg2000.tables import CodeBlock

KEYS = 1 << 15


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
    keys[index] = _key(block, chain.size) if block.passes and not block.length else KEYS - 1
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


@ib.function
def _key(block: CodeBlock, size: int) -> int:
    """Blocks with one key have about the same shape, passes and bytes. The slowest have the lowest."""
    down, across = groups_in(block.samples.width, block.samples.height)
    shape = min((down - 1).bit_length(), 5) * 5 + min((across - 1).bit_length(), 4)
    density = min(32 * size // (down * across * (block.passes + 2)), 31)  # 32 is 3 bytes per group and plane.
    return int(KEYS - 2 - (shape << 10 | min((block.passes + 1) // 2, 31) << 5 | density))
