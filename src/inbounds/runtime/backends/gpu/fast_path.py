"""The lines that every GPU's fast path has: choosing the queue, and ordering the uses of allocations."""

from __future__ import annotations

from inbounds.runtime.device import scope
from inbounds.runtime.device.fast_path_writer import FastPathSource
from inbounds.runtime.device.interface import Device


def write_queue(source: FastPathSource, device: Device, owner: str | None = None) -> None:
    """Adds lines that set `queue`. `owner` is an expression for another library's queue, or for None."""
    source.lines += [
        f"queue = {owner or source.bind(device.default_queue)}",
        f"enclosing = {source.bind(scope.current)}()",
    ]
    if owner:
        source.exit_if("queue is None")
    source.lines += [
        f"if enclosing is not {source.bind(scope.PLAIN)}:",
        f"    queue = enclosing.fast_path_queue({source.bind(device)}, {'queue' if owner else None})",
        "    if queue is None: return False",
    ]


def write_acquisitions(source: FastPathSource) -> None:
    """Adds lines that make `queue` wait for the conflicting uses of our allocations on other queues."""
    for allocation, written in source.allocations:
        waits = "is not queue or block.readers" if written else "is not queue and queue not in block.readers"
        source.lines += [
            f"block = {allocation}.block",
            f"if block.writer {waits}: {allocation}.acquire(queue, {written})",
        ]
