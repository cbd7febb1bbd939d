"""The 64-bit words that the workers of one CPU launch share.

A work item is a block, or under `forall` one index. The entry point is `run(job, workspace)`: it takes
`CHUNK` items at a time, until none is left or a thread has faulted.

Blocks are taken in order. The indices of a `forall` are cut into `STRIPES`, which give a chunk each in turn.
That keeps the workers far apart, since each of those that touch a fresh page together pays for clearing it.
"""

from inbounds.codegen.record import STOP_WORDS

NEXT = 0  # alone in its cache line, as every worker writes it
TOTAL = 8
CHUNK = 9
STRIPES = 10
GRID = 11  # three extents
FAULTED = 14
STOP = 15
PARAMETERS = STOP + STOP_WORDS
