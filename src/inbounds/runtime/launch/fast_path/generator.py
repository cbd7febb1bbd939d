"""The part of a shortcut that tests the words and launches, as `Launch` and `Call.run` would."""

from __future__ import annotations

import sys
from typing import Any

from inbounds.ir import nodes as ir
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.kernel import reciprocals
from inbounds.runtime.device import faults, scope, streams
from inbounds.runtime.launch.execution import Call
from inbounds.runtime.launch.fast_path.guards import Guards, Unusual
from inbounds.runtime.memory import torch_tensors


def write(call: Call, failed: frozenset[int]) -> tuple[str, dict[str, Any]]:
    """The source of `shortcut(args, domain)`, and its globals. `failed` has the false launch tests."""
    if call.legend.prints or not call.arguments.placed():
        raise Unusual
    g = Guards(call)
    axes = [f"d{axis}" for axis in range(len(call.domain))]
    g.assign(axes, "domain")
    g.refuse(
        *(
            f"({test.expression})" if position in failed else f"not ({test.expression})"
            for position, test in enumerate(g.analysed.summary.tests)
        )
    )
    g.refuse(f"not {g.bind(g.analysed.reads.bindings.test)}()")
    reading, g.lines = g.lines, []
    g.names.update(current=scope.current, PLAIN=scope.PLAIN)
    (_on_gpu if g.gpu else _on_cpu)(g, [f"w{n}" for n in range(g.words)], axes)
    body = ["try:", *(f"    {line}" for line in reading), "except Exception:", "    return False", *g.lines]
    return "\n    ".join(["def shortcut(args, domain):", *body, "return True"]), g.names


def _mark_written(g: Guards) -> list[str]:
    lines = [f"if {x} is not None: {g.bind(torch_tensors.mark_written)}(({x},))" for x in g.written_bases]
    if g.written_tensors:
        lines.append(f"{g.bind(torch_tensors.version_incrementer())}(({', '.join(g.written_tensors)},))")
    return lines


def _on_cpu(g: Guards, words: list[str], axes: list[str]) -> None:
    is_forall = isinstance(g.analysed.geometry, ir.Forall)
    blocks, words = ("(1, 1, 1)", words + axes) if is_forall else ("domain", words)
    g.refuse("current().graph")
    g.lines += [
        *_mark_written(g),
        f"stop = {g.bind(g.call.code.loaded.run)}({' * '.join(axes)}, {blocks}, [{', '.join(words)}])",
        f"if stop: raise {g.bind(faults.explain)}({g.bind(g.call.legend)}, domain, 'cpu', '', stop)",
    ]


def _choose_queue(g: Guards) -> None:
    gpu = g.gpu
    assert gpu
    if len(g.libraries) > 1:
        raise Unusual
    if "torch" in g.libraries:
        owner = (
            f"{g.bind(streams.torch_queues[gpu].get)}({g.bind(streams.torch_stream_getter())}({gpu.ordinal}))"
        )
    else:
        owner = (
            f"{g.bind(streams.cupy_queue)}({g.bind(gpu)})"
            if g.libraries
            else g.bind(queues.default_queue(gpu))
        )
    g.lines += [f"queue = {owner}", "around = current()"]
    g.refuse(*["queue is None"][: bool(g.libraries)])
    g.lines += [
        "if around is not PLAIN:",
        f"    queue = around.only_queue({g.bind(gpu)}, {'queue' if g.libraries else None})",
        "    if queue is None: return False",
    ]
    if g.libraries and g.allocations:  # a captured launch must not wait for other streams
        g.refuse("queue.is_capturing()")


def _on_gpu(g: Guards, words: list[str], axes: list[str]) -> None:
    loaded, geometry, blocks = g.call.code.loaded, g.analysed.geometry, axes
    floats = [f"*{g.bind(loaded.floats)}({', '.join([*words, *axes])})"] if loaded.floats else []
    if isinstance(geometry, ir.Forall):
        size, divided = loaded.indices_per_block, geometry.rank - 1
        blocks, words = [f"({' * '.join(axes)} + {size - 1}) // {size}", "1", "1"], words + axes
        words += (
            g.unpack(f"{g.bind(reciprocals)}(domain)", divided)
            if divided and geometry.small
            else ["0"] * divided
        )
    _choose_queue(g)
    for allocation, written in g.allocations:
        waits = "is not queue or block.readers" if written else "is not queue and queue not in block.readers"
        g.lines += [
            f"block = {allocation}.block",
            f"if block.writer {waits}: {allocation}.acquire(queue, {written})",
        ]
    entry = ["number", g.bind(loaded), "domain", "caller.f_code", "caller.f_lasti", *g.holds]
    parameters = ", ".join([*blocks, *words, *floats, "queue.address", "number"])
    launch = g.bind(loaded.launcher(despite_capture=False))
    g.lines += [
        f"caller = {g.bind(sys._getframe)}(2)",
        "try:",  # which takes half as long as `with`
        "    queue.lock.acquire()",
        f"    number = {g.bind(next)}({g.bind(queues.launch_numbers)})",
        f"    if queue.record[0] or {launch}(queue.handle, {parameters}):",
        "        return False",
        "    in_flight = queue.in_flight",
        f"    if not in_flight: {g.bind(queues.busy.add)}(queue)",
        f"    in_flight.append(({', '.join(entry)}))",
        f"    queue.room = room = queue.room - {'cost' if g.holds else queues.LEAST_COST}",
        "    if room < 0: queue.checkpoint()",
        "finally:",
        "    queue.lock.release()",
        *_mark_written(g),
    ]
