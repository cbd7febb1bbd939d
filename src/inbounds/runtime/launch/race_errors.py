"""Turning the interpreter's races, and uses of unwritten memory, into exceptions."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen.interpreter import Race, UnwrittenUse
from inbounds.codegen.interpreter.clocks import ThreadId
from inbounds.ir import nodes as ir
from inbounds.runtime.device.faults import describe_thread
from inbounds.support.errors import Fault, RaceError, UnwrittenError


def explain(geometry: ir.Geometry, domain: Sequence[int], after: str, hazard: Race | UnwrittenUse) -> Fault:
    """Returns the exception for a race or a use of unwritten memory.

    `domain` is the grid in blocks, or the shape given to `forall`.
    """

    def note(thread: ThreadId) -> str:
        return f"{describe_thread(geometry, domain, *thread.position)}, cpu"

    kind: type[RaceError | UnwrittenError]
    if isinstance(hazard, Race):
        kind, thread, where, other = RaceError, hazard.access.thread, hazard.access.where, hazard.earlier
        message = f"data race in {hazard.memory}: this {hazard.access.kind.value}"
        link = f"is not ordered with another thread's {other.kind.value}"
        advice = _remedy(geometry, thread, other.thread)
    else:
        kind, thread, where, other = UnwrittenError, hazard.thread, hazard.where, hazard.read
        message = f"a value from unwritten memory {hazard.effect}"
        link = f"It comes from this read of {hazard.memory}"
        advice = "Write the element first. If another thread does, put `ib.barrier()` before the read."
    lines = [link, other.where.render(note(other.thread)), advice, after]
    error = kind(message, where, note(thread), "\n".join(filter(None, lines)))
    error.other_filename, error.other_lineno = other.where.filename, other.where.lineno
    return error


def _remedy(geometry: ir.Geometry, one: ThreadId, other: ThreadId) -> str:
    if isinstance(geometry, ir.Forall):
        return "Give each thread its own elements, make both accesses atomic, or use two launches."
    if one.warp == other.warp:
        return "They are lanes of one warp: put `ib.warp.sync()` or `ib.barrier()` between the accesses."
    if one.block == other.block:
        return "They are in one block: put `ib.barrier()` between the accesses."
    return (
        "They are in different blocks: use two launches, make both accesses atomic, or order them with "
        "`ib.atomic_store` and `ib.atomic_load`."
    )
