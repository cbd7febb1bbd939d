"""INBOUNDS_HOST_FALLBACK: host arrays passed with GPU arrays are copied there, and back if written."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection
from typing import Any

from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.device import scope
from inbounds.runtime.launch.arguments import Arguments, Memory
from inbounds.runtime.memory.ragged import Items

_uses = itertools.count()


def target(arguments: Arguments) -> Gpu | None:
    """The GPU, if the arrays are on just one and on the host."""
    devices = {memory.contents.device for memory in arguments.placed()}
    return next(filter(None, devices)) if len(devices) == 2 and None in devices else None


def _arrays(memory: Memory) -> list[Any]:
    return memory.contents.arrays() if isinstance(memory.contents, Items) else [memory.contents]


class Copies:
    """`values` has the stand-in for each host argument, by name."""

    def __init__(self, arguments: Arguments, gpu: Gpu) -> None:
        from inbounds.runtime.memory.copies import to_device  # which is built on launches

        scope.refuse_in_graph("copy a host argument to the GPU", "move it with `ib.to_device` beforehand")
        if not next(_uses):
            print(
                "inbounds: WARNING: INBOUNDS_HOST_FALLBACK is copying host arrays of "
                f"`{arguments.kernel}` to {gpu.name} and back. TIMINGS OF THIS PROCESS ARE INVALID.",
                file=sys.stderr,
            )
        self.arguments = arguments
        self.moved = {
            n: m
            for n, m in enumerate(arguments.memories)
            if m in arguments.placed() and not m.contents.device
        }
        self.copies = {
            m.name: [to_device(array, gpu.name) for array in _arrays(m)] for m in self.moved.values()
        }
        self.values = {
            m.name: self.copies[m.name][0] if m.is_array else self.copies[m.name] for m in self.moved.values()
        }

    def outputs(self, written: Collection[int]) -> list[Memory]:
        """Those to copy back. Copies of arguments that overlap would not, so that is refused."""
        outputs = [memory for memory in self.moved.values() if memory.position in written]
        for output in outputs:
            self.arguments.verify_writable(output)
            for other in self.moved.values():
                if other is not output and other.overlaps(output):
                    problem = f"it is written and overlaps `{other.name}`, so it cannot be copied to the GPU"
                    raise self.arguments.refuse(output.name, f"{problem}; move both with `ib.to_device`")
        return outputs

    def bring_back(self, outputs: list[Memory]) -> None:
        from inbounds.runtime.memory.copies import copy

        for output in outputs:
            for original, moved in zip(_arrays(output), self.copies[output.name], strict=True):
                copy(original, moved)
