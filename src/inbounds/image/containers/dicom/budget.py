"""Applies `Limits` to a whole call, with all its files and frames."""

import dataclasses

from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits

HEADER_ALLOWANCE = 1 << 18
_FRAMES_PER_TILE = 16


class Budget:
    """Counts what a call holds besides its volume: headers, inflated data sets and outsize codestreams."""

    def __init__(self, limits: Limits) -> None:
        if not isinstance(limits, Limits):
            raise TypeError(f"limits must be an image.Limits, not {type(limits).__name__}")
        self.limits, self.left = limits, limits.decoded_bytes
        self.refusals: list[DecodeError] = []
        """The errors that `spend` has raised. Not even a partial call tolerates them."""

    def add_file(self) -> None:
        """Allow for one ordinary header, so that a limit of just the volume's size is enough."""
        self.left += HEADER_ALLOWANCE

    def spend(self, size: int, name: str | None) -> None:
        """Charge for some bytes before they are read or allocated. Raises if the budget is exceeded."""
        self.left -= size
        if self.left < 0:
            limit = f"the limit is {self.limits.decoded_bytes:,} decoded bytes"
            self.refusals.append(
                DecodeError("unsupported", f"the DICOM data is too large: {limit}", None, name)
            )
            raise self.refusals[-1]


def check_frames(limits: Limits, count: int, name: str | None, *, are_decoded: bool) -> None:
    """Apply the limit on tiles to a number of frames. More frames may be sorted than decoded."""
    if count > limits.tiles * (1 if are_decoded else _FRAMES_PER_TILE):
        rule = "to decode" if are_decoded else f"to sort, at {_FRAMES_PER_TILE} for a tile"
        cause = f"{count:,} frames are too many {rule}: the limit is {limits.tiles:,} tiles"
        raise DecodeError("unsupported", cause, None, name)


def check_volume(limits: Limits, size: int, name: str | None) -> None:
    """Apply the limit on decoded bytes to a volume of `size` bytes."""
    if size > limits.decoded_bytes:
        cause = (
            f"a volume of {size:,} bytes is too large: the limit is {limits.decoded_bytes:,} decoded bytes"
        )
        raise DecodeError("unsupported", cause, None, name)


def limits_per_frame(limits: Limits, frames: int) -> Limits:
    """The limits for each of several frames. The frames have one size, so they share code-blocks equally."""
    return dataclasses.replace(limits, code_blocks=max(limits.code_blocks // max(frames, 1), 1))
