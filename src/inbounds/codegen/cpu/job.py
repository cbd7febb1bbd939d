"""The 64-bit words that the workers of one CPU launch share.

A work item is a block, or under `forall` one index. The entry point is `run(job, workspace)`: it takes
`CHUNK` items at a time, until none is left or a thread has faulted.

Blocks are taken in order. The indices of a `forall` are cut into one stripe for each worker, and chunks come
from the stripes in rotation. That keeps the workers far apart, because workers that touch a fresh page
together each pay for clearing it.
"""

from inbounds.codegen.fault_record import FAULT_RECORD_WORDS
from inbounds.codegen.writer import FunctionBuilder, Operand

NEXT = 0  # alone in its cache line, as every worker writes it
TOTAL = 8
CHUNK = 9
WORKERS = 10
GRID = 11  # three extents
ENTRY = 14
WORKSPACE_BYTES = 15
POOL_STATE = 16  # The address of the worker pool's state.
CALLER = 17  # the launching thread, while it may be sent a signal
THREAD_STATE = 18  # The launching thread's `PyThreadState`.
DUE = 19  # A signal that asks the caller to run Python's handlers, until it has done so.
STOPPING = 20  # the signal that stops the workers, once the launch is to be abandoned
FAULTED = 21
RECORD = 22
PARAMETERS = RECORD + FAULT_RECORD_WORDS


def at(f: FunctionBuilder, base: Operand, field: int) -> Operand:
    """The address of a 64-bit word."""
    return f.offset(base, field, "i64")


def read(f: FunctionBuilder, base: Operand, field: int) -> Operand:
    """Loads a word that other threads change."""
    return f.let("i64", f"load atomic i64, {at(f, base, field)} seq_cst, align 8")


def change(f: FunctionBuilder, how: str, base: Operand, field: int, value: Operand) -> Operand:
    """Updates a word atomically, and gives its old value."""
    return f.let("i64", f"atomicrmw {how} {at(f, base, field)}, {value} seq_cst")
