"""INBOUNDS_HOST_FALLBACK: copying a GPU launch's host arrays to the GPU, and back if written."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection
from typing import Any

from inbounds.runtime.backends import HOST
from inbounds.runtime.device import scope
from inbounds.runtime.device.interface import Device
from inbounds.runtime.launch.arguments import Arguments, ArrayArgument
from inbounds.runtime.memory.copies import copy, to_device
from inbounds.runtime.memory.ragged import RaggedItems

_uses = itertools.count()


def target(arguments: Arguments) -> Device | None:
    """Returns the accelerator, if some arrays are on exactly one accelerator and the rest are on the host."""
    devices = {array.contents.device for array in arguments.located()}
    return (devices - {HOST}).pop() if len(devices) == 2 and HOST in devices else None


def _arrays(argument: ArrayArgument) -> list[Any]:
    return argument.contents.arrays() if isinstance(argument.contents, RaggedItems) else [argument.contents]


class HostCopies:
    """Copies of a launch's host arrays on a device. `replacements` has the copy of each argument, by name."""

    def __init__(self, arguments: Arguments, device: Device) -> None:
        scope.refuse_in_graph("copy a host argument to the GPU", "move it with `ib.to_device` beforehand")
        if not next(_uses):
            print(
                "inbounds: WARNING: INBOUNDS_HOST_FALLBACK is copying host arrays of "
                f"`{arguments.kernel}` to {device.name} and back. TIMINGS OF THIS PROCESS ARE INVALID.",
                file=sys.stderr,
            )
        self.arguments = arguments
        self.moved = {
            n: m
            for n, m in enumerate(arguments.arrays)
            if m in arguments.located() and m.contents.device is HOST
        }
        self.copies = {
            m.name: [to_device(array, device.name) for array in _arrays(m)] for m in self.moved.values()
        }
        self.replacements = {
            m.name: self.copies[m.name][0] if m.is_array else self.copies[m.name] for m in self.moved.values()
        }

    def outputs(self, written: Collection[int]) -> list[ArrayArgument]:
        """Returns the arguments to copy back. It refuses ones that overlap, as their copies would not."""
        outputs = [argument for argument in self.moved.values() if argument.position in written]
        for output in outputs:
            self.arguments.verify_writable(output)
            for other in self.moved.values():
                if other is not output and other.overlaps(output):
                    reason = f"it is written and overlaps `{other.name}`, so it cannot be copied to the GPU"
                    raise self.arguments.refuse(output.name, f"{reason}; move both with `ib.to_device`")
        return outputs

    def copy_back(self, outputs: list[ArrayArgument]) -> None:
        for output in outputs:
            for original, moved in zip(_arrays(output), self.copies[output.name], strict=True):
                copy(original, moved)
