"""Intrinsics that give a thread's position in its warp, its block and the grid."""

from typing import Any

from inbounds.language.intrinsic import intrinsic


@intrinsic
def thread_id(axis: int = 0) -> Any:
    """The thread's position in its block."""


@intrinsic
def block_id(axis: int = 0) -> Any:
    """The block's position in the grid."""


@intrinsic
def global_id(axis: int = 0) -> Any:
    """The thread's position in the grid, or its index into the shape given to `forall`."""


@intrinsic
def block_size(axis: int = 0) -> Any:
    """The number of threads in a block, which is a constant."""


@intrinsic
def grid_size(axis: int = 0) -> Any:
    """The number of blocks in the grid."""


@intrinsic
def lane_id() -> Any:
    """The thread's position in its warp of 32."""


@intrinsic
def warp_id() -> Any:
    """The warp's position in its block."""
