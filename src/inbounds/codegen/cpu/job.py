"""The 64-bit words that the workers of one CPU launch share.

A work item is a block, or under `forall` one index. The entry point is `run(job, workspace)`: it takes
`CHUNK` items at a time, in order, until none is left or a thread has faulted.
"""

from inbounds.codegen.record import STOP_WORDS

NEXT = 0  # alone in its cache line, as every worker writes it
TOTAL = 8
CHUNK = 9
GRID = 10  # three extents
FAULTED = 13
STOP = 14
PARAMETERS = STOP + STOP_WORDS
