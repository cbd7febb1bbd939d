"""The place that decoding has reached in an output."""

from typing import Any

import inbounds as ib
from inbounds.compression.chunk import Outcome


@ib.struct
class Cursor:
    out: ib.Array
    """A CPU may overwrite any of this after `size`."""
    capacity: int
    writes: Any
    """If false, the output is only measured. A constant keeps the code that writes out of the kernel."""
    size: int = 0
    origin: int = 0
    """No match may reach before this byte of the output."""
    error_code: int = 0
    offset: int = 0

    def fail(self, error_code: int, offset: int) -> None:
        self.error_code, self.offset = error_code, offset

    def outcome(self) -> Outcome:
        return Outcome(self.size, self.error_code, self.offset)
