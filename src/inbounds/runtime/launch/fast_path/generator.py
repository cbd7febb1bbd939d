"""Writing the source of a launch fast path: the guards, the launch tests, and the device's own lines."""

from __future__ import annotations

from typing import Any

from inbounds.runtime.device.fast_path_writer import NoFastPath
from inbounds.runtime.launch.execution import Call
from inbounds.runtime.launch.fast_path.guards import ArgumentGuards
from inbounds.runtime.memory import torch_tensors


def generate(call: Call, failed: frozenset[int]) -> tuple[str, dict[str, Any]]:
    """Returns the source of `fast_path(args, domain)` for launches like `call`, and its globals.

    `failed` has the positions of the launch tests that are false.
    """
    writer, analysed = call.device.fast_path, call.code.analysed
    if not writer or call.site_table.prints or not call.arguments.located():
        raise NoFastPath
    source = ArgumentGuards(call, writer)
    axes = [f"d{axis}" for axis in range(len(call.domain))]
    source.assign(axes, "domain")
    source.exit_if(
        *(
            f"({test.expression})" if position in failed else f"not ({test.expression})"
            for position, test in enumerate(analysed.summary.tests)
        )
    )
    source.exit_if(f"not {source.bind(analysed.dependencies.bindings.test)}()")
    guards, source.lines = source.lines, []
    words = [f"w{n}" for n in range(source.words)]
    writer.write_launch(source, call.code.loaded, words, axes, _mark_written(source))
    body = ["try:", *(f"    {line}" for line in guards), "except Exception:", "    return False"]
    return "\n    ".join(["def fast_path(args, domain):", *body, *source.lines, "return True"]), source.names


def _mark_written(source: ArgumentGuards) -> list[str]:
    """Returns the lines that increment the versions of the torch tensors that the kernel writes."""
    mark = source.bind(torch_tensors.mark_written)
    lines = [f"if {base} is not None: {mark}(({base},))" for base in source.written_bases]
    if source.written_tensors:
        increment = source.bind(torch_tensors.version_incrementer())
        lines.append(f"{increment}(({', '.join(source.written_tensors)},))")
    return lines
