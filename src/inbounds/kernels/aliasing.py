"""Arguments that overlap, in the functions whose launches do not find that themselves."""

from typing import Any

import inbounds as ib
from inbounds.kernels.workspace import Workspace


def require_disjoint(outputs: dict[str, Any], inputs: dict[str, Any]) -> None:
    for found in ib.find_overlaps(outputs, inputs):
        raise ib.LaunchError(f"`{found.output}` is written, but `{found.other}` overlaps it; pass a copy")


def unshared(values: ib.Array, out: ib.Array, workspace: Workspace, in_place: bool) -> ib.Array:
    """Gives `values`, or a copy if writing `out` would change them. With `in_place`, `out` may be them."""
    if in_place and out is values:
        return values
    for found in ib.find_overlaps({"out": out}, {"values": values}):
        if not (in_place and found.is_same_view):
            given = ib.array_info(values)
            ib.copy(copy := workspace.empty("input", given.shape, given.dtype, given.device), values)
            return copy
    return values
