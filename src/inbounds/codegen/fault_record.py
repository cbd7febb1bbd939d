"""The fault record, which a thread writes when it fails a check."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inbounds.ir.nodes import MAX_REPORTED

# Compiled code writes these 64-bit words: site, block, thread, then the reported values.
FAULT_RECORD_WORDS = 3 + MAX_REPORTED
# The site reported when threads meet at different collectives, which takes a change from outside the
# launch to an array that it only reads.
DIVERGED = -1


class FaultRecord(NamedTuple):
    """One fault. `site` is a position in `Program.checks()`. Under `forall`, `block` is the flat index."""

    site: int
    block: int
    thread: int
    values: tuple[int, ...]

    @classmethod
    def from_words(cls, words: Sequence[int]) -> FaultRecord:
        return cls(words[0], words[1], words[2], tuple(words[3:FAULT_RECORD_WORDS]))
