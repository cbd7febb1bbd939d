"""Operations that the 32 lanes of a warp do together."""

from typing import Any

from inbounds.language.intrinsic import intrinsic


@intrinsic
def shuffle(value: Any, lane: Any) -> Any:
    """The value of another lane, counted modulo 32."""


@intrinsic
def shuffle_xor(value: Any, mask: Any) -> Any:
    """The value of lane `lane_id() ^ mask`, counted modulo 32."""


@intrinsic
def shuffle_up(value: Any, delta: Any) -> Any:
    """The value `delta` lanes below, or the caller's own past the edge."""


@intrinsic
def shuffle_down(value: Any, delta: Any) -> Any:
    """The value `delta` lanes above, or the caller's own past the edge."""


@intrinsic
def broadcast(value: Any, lane: Any = 0) -> Any:
    """One lane's value, which is then known to be the same across the warp."""


@intrinsic
def ballot(condition: Any) -> Any:
    """A `u32` with a bit set for each lane where the condition holds."""


@intrinsic
def any(condition: Any) -> Any:
    """Whether the condition holds in any lane."""


@intrinsic
def all(condition: Any) -> Any:
    """Whether the condition holds in every lane."""


@intrinsic
def sum(value: Any) -> Any:
    """The total over all lanes."""


@intrinsic
def min(value: Any) -> Any:
    """The least value of all lanes. NaNs are skipped."""


@intrinsic
def max(value: Any) -> Any:
    """The greatest value of all lanes. NaNs are skipped."""


@intrinsic
def scan(value: Any) -> Any:
    """The total over this lane and those below it."""


@intrinsic
def sync() -> None:
    """Waits for every lane, and orders their memory accesses."""
