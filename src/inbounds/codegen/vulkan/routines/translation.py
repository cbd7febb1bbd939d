"""Turns a function of numbers into a routine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from inbounds.codegen.vulkan.rewriter import Rewriter
from inbounds.frontend.specs import ArraySpec, ConstantSpec, GroupSpec, Spec
from inbounds.frontend.translate import translate
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.simplify import remove_unused
from inbounds.ir.types import Scalar
from inbounds.language.function import Function, function

_MOST_SPECULATED = 16  # operations in both arms of a branch
_COSTLY = {Opcode.FLOORDIV, Opcode.MOD, Opcode.DIV, Opcode.MATH}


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
    program = _Straightened(kernel).program()
    remove_unused(program)
    *body, store, end = program.body.body
    program.body.body[:], program.body.results, end.args = [*body, end], [ir.Value(result)], store.args[1:]
    assert isinstance(store, ir.Op) and store.code is Opcode.STORE
    program.name, program.parameters = routine.__name__, kernel.parameters[-len(types) :]
    return program


def _is_harmless(node: ir.Node) -> bool:
    """Whether a node is cheap, and defined for any operands."""
    if not isinstance(node, ir.Op) or node.code not in ops.ARITHMETIC or node.code in _COSTLY:
        return False
    return not (node.code is Opcode.CAST and node.args[0].type.is_float)


class _Straightened(Rewriter):
    """Drops the checks, and makes selects of short branches, which drivers take long over once inlined."""

    def copy_check(self, check: ir.AnyCheck) -> None:
        pass

    def construct(self, node: ir.Construct) -> None:
        super().construct(node)
        made = self.targets[node]
        if not isinstance(made, ir.If | ir.Scope) or node is self.original.body:
            return
        ends, work = (
            [region[-1] for region in made.regions],
            [n for region in made.regions for n in region[:-1]],
        )
        if not all(isinstance(end, ir.Jump) and end.target is made for end in ends):
            return
        if isinstance(made, ir.If) and len(work) <= _MOST_SPECULATED and all(map(_is_harmless, work)):
            self.region[-1:] = work
            pairs = zip(*(end.args for end in ends), strict=True)
            self.received(node.results, [self.select(made.args[0], *pair) for pair in pairs])
        elif isinstance(made, ir.Scope) and not any(each.regions for each in work):
            self.region[-1:] = work
            self.received(node.results, ends[0].args)
