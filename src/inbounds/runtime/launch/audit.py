"""INBOUNDS_AUDIT: an independent check of a launch's words against the IR and the driver."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from inbounds.ir import nodes as ir
from inbounds.ir.types import Pointer
from inbounds.runtime.compile.specialisation import Specialisation
from inbounds.runtime.launch.arguments import Arguments
from inbounds.support.errors import LaunchError


def verify_launch(code: Specialisation, arguments: Arguments, domain: Sequence[int]) -> None:
    """Raises LaunchError if the kernel would not get the words that its code assumes.

    A cached kernel is translated again for this, which also shows that its cache entry is still right.
    """
    program, formats = code.original, code.analysed.summary.formats
    words = [
        *arguments.words,
        *[0][: bool(program.prints)],
        *(domain if isinstance(code.geometry, ir.Forall) else ()),
    ]

    def fail(reason: str) -> LaunchError:
        return LaunchError(f"the audit of a launch of `{program.name}` failed: {reason}")

    if len(words) != len(program.parameters):
        raise fail(f"it has {len(words)} words for {len(program.parameters)} parameters")
    for parameter, format, word in zip(program.parameters, formats, words, strict=True):
        try:
            (received,) = struct.unpack(f"={format}", struct.pack(f"={format}", word))
        except (struct.error, OverflowError):
            raise fail(f"`{parameter.name}` is {word!r}, which does not fit its word") from None
        if not isinstance(parameter.type, Pointer):
            received = parameter.type.convert(received)
        if received != word and word == word:
            raise fail(f"`{parameter.name}` is {word!r}, but the kernel would get {received!r}")
        # A stride that is never used may be anything.
        if parameter.promised and parameter.role is not ir.Role.STRIDE:
            low, high = parameter.promised
            if not low <= word <= high:
                raise fail(f"`{parameter.name}` is {word}, but the code assumes {low} to {high}")

    for array in arguments.arrays:
        if program.parameters[array.position].role not in (ir.Role.DATA, ir.Role.DESCRIPTORS):
            raise fail(f"`{array.name}` is not in the word of an address")
        for low, high in array.spans().tolist():
            if low < high and low <= 0 and (high > 0 or code.device.features.host_memory):
                raise fail(f"`{array.name}` has no memory")
            if low < high and not code.device.is_mapped(low, high):
                raise fail(f"`{array.name}` reaches outside the memory that is mapped on {code.device.name}")
