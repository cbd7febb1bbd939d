"""Code-block styles, the order of a block's passes and segments, and the layout of its scratch memory."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import ArrayRect
from inbounds.image.codecs.jpeg2000.significance import GROUP_WIDTH

# The bits of a code-block style (table A.19). Predictable termination, 16, changes nothing for a decoder.
BYPASS, RESET, TERMINATE_ALL, CAUSAL, SEGMENTATION_SYMBOLS = 1, 2, 4, 8, 32
HT, MIXED = 0x40, 0x80
TRUNCATED = 16
"""Our own flag for a block that lacks its lowest bit-planes. It reuses the predictable termination bit."""

SIGNIFICANCE, REFINEMENT, CLEANUP = 0, 1, 2
_FIRST_RAW = 10
_ENDLESS = 1 << 16

PREFIX_BYTES = 4
"""In the chunk's bytes, each codeword segment follows its length, which is little-endian."""
WORK_KEYS = 1 << 15
"""The number of keys that `work_key` can give. The last key is for blocks with nothing to do."""
STATE_WORDS = 8
"""The words of state per group: masks of its significant, negative, visited and refined samples."""


@ib.function
def pass_kind(number: ib.Number) -> ib.Number:
    """Return the kind of a pass. Passes count from 0, which is a cleanup pass."""
    return (number + CLEANUP) % 3


@ib.function
def plane_count(passes: ib.Number) -> ib.Number:
    """Return the number of bit-planes that the first `passes` passes touch."""
    return (passes + 4) // 3 if passes else 0


@ib.function
def is_raw(style: ib.Number, number: ib.Number) -> ib.Number:
    return style & BYPASS != 0 and number >= _FIRST_RAW and pass_kind(number) != CLEANUP


@ib.function
def segment_end(style: ib.Number, number: ib.Number) -> int:
    """Return the number of the first pass after this one's codeword segment (tables D.8 and D.9)."""
    if style & TERMINATE_ALL:
        return int(number + 1)
    if style & BYPASS:
        return _FIRST_RAW if number < _FIRST_RAW else int(number + 1 + (pass_kind(number) == SIGNIFICANCE))
    return _ENDLESS


@ib.function
def starts_segment(style: ib.Number, number: ib.Number) -> ib.Number:
    return number == 0 or segment_end(style, number - 1) == number


@ib.function
def group_counts(width: ib.Number, height: ib.Number) -> tuple[ib.Number, ib.Number]:
    """Return the numbers of groups down and across a code-block."""
    return height + 3 >> 2, (width + GROUP_WIDTH - 1) // GROUP_WIDTH


@ib.function
def scratch_words(width: ib.Number, height: ib.Number, planes: ib.Number) -> ib.Number:
    """Return a block's scratch size: each group's state, and then a word per group for each bit-plane."""
    down, across = group_counts(width, height)
    return down * across * (STATE_WORDS + planes) + 7 & ~7


@ib.function
def work_key(samples: ArrayRect, passes: ib.Number, size: int) -> int:
    """Return a sort key that is lowest for the slowest blocks.

    Blocks with one key have about the same shape, passes and bytes.
    """
    down, across = group_counts(samples.width, samples.height)
    shape = min((down - 1).bit_length(), 5) * 5 + min((across - 1).bit_length(), 4)
    # A density of 32 is 3 bytes per group and plane.
    density = min(32 * size // (down * across * (passes + 2)), 31)
    return int(WORK_KEYS - 2 - (shape << 10 | min((passes + 1) // 2, 31) << 5 | density))


@ib.struct
class BlockScratch:
    """A code-block's part of the chunk's scratch words."""

    words: ib.Array[ib.u32]
    states: ib.Array[ib.u64, 2]
    planes: ib.Array[ib.u32, 2]
    """The `packed` magnitude bits of each group, from the most significant plane down."""
    down: ib.i32
    across: ib.i32

    def __init__(self, scratch: ib.Array, start: int, samples: ArrayRect, planes: ib.Number) -> None:
        width, height = samples.width, samples.height
        self.down, self.across = group_counts(width, height)
        groups = self.down * self.across
        self.words = scratch[start:][: scratch_words(width, height, planes)]
        self.states = self.words[: STATE_WORDS * groups].view(ib.u64).reshape((groups, STATE_WORDS // 2))
        self.planes = self.words[STATE_WORDS * groups :][: planes * groups].reshape((planes, groups))
