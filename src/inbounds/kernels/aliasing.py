"""Handling arguments that overlap, for the functions whose launches cannot detect that themselves."""

from typing import Any

import inbounds as ib
from inbounds.kernels.workspace import Workspace


def require_disjoint(outputs: dict[str, Any], inputs: dict[str, Any]) -> None:
    for found in ib.find_overlaps(outputs, inputs):
        raise ib.LaunchError(f"`{found.output}` is written, but `{found.other}` overlaps it; pass a copy")


def copy_if_overlapping(values: ib.Array, out: ib.Array, workspace: Workspace, in_place: bool) -> ib.Array:
    """Returns `values`, or a copy of them if writing `out` would change them.

    With `in_place`, an `out` that is exactly the same view as `values` needs no copy.
    """
    if in_place and out is values:
        return values
    for found in ib.find_overlaps({"out": out}, {"values": values}):
        if not (in_place and found.is_same_view):
            info = ib.array_info(values)
            ib.copy(copy := workspace.empty("input", info.shape, info.dtype, info.device), values)
            return copy
    return values
