"""Finds the source lines that compute in f64, which `explain` marks because most GPUs are slow at it."""

from inbounds.checks.host_floats import HostFloats
from inbounds.ir import nodes as ir
from inbounds.ir.ops import ARITHMETIC, Opcode
from inbounds.ir.types import f64
from inbounds.support.location import Location

_COMPUTING = ARITHMETIC - {Opcode.CAST, Opcode.BIT_CAST, Opcode.SELECT} | {Opcode.WARP_SUM, Opcode.WARP_SCAN}


def f64_lines(program: ir.Program) -> tuple[Location, ...]:
    """The last operation on each source line that computes in f64.

    Conversions and selects do not count. Nor does arithmetic on the arguments alone, which is done once for a
    launch.
    """
    found = [op for op in program.ops(_COMPUTING) if op.args[0].type is f64]
    once = HostFloats(program).computed if found else set()
    places = (op.where for op in found if once.isdisjoint(op.results))
    return tuple({(at.filename, at.lineno): at for at in places}.values())
