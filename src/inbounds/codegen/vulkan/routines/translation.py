"""Turns a function of numbers into a routine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from inbounds.codegen.vulkan.rewriter import Rewriter
from inbounds.frontend.specs import ArraySpec, ConstantSpec, GroupSpec, Spec
from inbounds.frontend.translate import translate
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.simplify import remove_unused
from inbounds.ir.types import Scalar
from inbounds.language.function import Function, function


@function
def _store_result(out: Any, routine: Any, args: Any, constants: Any) -> None:
    out[0] = routine(*args, *constants)


def translate_routine(
    routine: Callable[..., Any], types: tuple[Scalar, ...], constants: tuple[Any, ...], result: Scalar
) -> ir.Program:
    """The routine that takes numbers of these types, and calls the function with them and the constants."""
    specs: dict[str, Spec] = {
        "out": ArraySpec(result, 1, unit_stride=True, small=True),
        "routine": ConstantSpec(routine, routine),
        "args": GroupSpec(tuple, types),
        "constants": ConstantSpec(constants, constants),
    }
    kernel = translate(cast(Function, _store_result), specs, ir.Grid((1, 1, 1)), fast_math=False)
    program = _Unchecked(kernel).program()
    remove_unused(program)
    *body, store, end = program.body.body
    program.body.body[:], program.body.results, end.args = [*body, end], [ir.Value(result)], store.args[1:]
    assert isinstance(store, ir.Op) and store.code is Opcode.STORE
    program.name, program.parameters = routine.__name__, kernel.parameters[-len(types) :]
    return program


class _Unchecked(Rewriter):
    def copy_check(self, check: ir.AnyCheck) -> None:
        pass
