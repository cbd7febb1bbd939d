"""Translating a whole kernel for the types of its arguments."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from inbounds.frontend import (
    annotation_checks,
    attributes,
    calls,
    inlining,
    library,  # noqa: F401  (importing it fills `rules.RULES`)
    loaded_views,
    memory,
    powers,
    precision,
    small_arrays,
    source,
    statements,
    stride_loops,
)
from inbounds.frontend.alignment import VECTOR_BYTES
from inbounds.frontend.context import Context, Unreachable
from inbounds.frontend.specs import (
    MAX_FORALL_THREADS,
    ArraySpec,
    ConstantSpec,
    GroupSpec,
    PartitionSpec,
    PythonFloatSpec,
    RaggedSpec,
    SmallIntSpec,
    Spec,
)
from inbounds.frontend.tiles import partitions, shared_memory
from inbounds.frontend.values import (
    Complex,
    FloatKind,
    Number,
    Ragged,
    StructInstance,
    View,
    Weak,
    lift,
    python_int,
    same_tuple,
)
from inbounds.ir import nodes as ir
from inbounds.ir.simplify import simplify
from inbounds.ir.types import Pointer, Scalar, f64, i32, i64
from inbounds.ir.verifier import verify
from inbounds.language.function import Function
from inbounds.language.struct import Struct
from inbounds.support.errors import CompileError, LaunchError
from inbounds.support.settings import settings


class _Translator(Context):
    """A context that can walk statements."""

    run_body = statements.run_body
    assign = statements.assign
    invoke = calls.call


def translate(
    function: Function, specs: Mapping[str, Spec], geometry: ir.Geometry, fast_math: bool
) -> ir.Program:
    """The IR of a kernel. Its parameters are the arguments' words, then the log, then `forall`'s shape."""
    cx = _translate(function, specs, geometry, fast_math, ir.FORALL_BLOCK)
    if stride_loops.counts_threads(cx):  # Blocks of one thread make the count exact.
        cx = _translate(function, specs, geometry, fast_math, 1)
    stride_loops.require_whole_blocks(cx)
    powers.drop_unused_checks(cx.program, cx.powers)
    precision.narrow(cx.program, cx.precision)
    shared_memory.merge_scratch(cx.program, cx.scratch)
    return cx.program


def _translate(
    function: Function, specs: Mapping[str, Spec], geometry: ir.Geometry, fast_math: bool, forall_block: int
) -> Context:
    """Translates a kernel. If it is refused while it has long rows, those are tried in registers too."""
    cx = _new_context(function, geometry, fast_math, forall_block)
    try:
        return _run(cx, function, specs)
    except CompileError as error:
        if not cx.has_longer_rows:
            raise
        first = error
    cx = _new_context(function, geometry, fast_math, forall_block)
    cx.short_extent = small_arrays.MAX_SIZE
    try:
        return _run(cx, function, specs)
    except CompileError as error:  # If it got no further, the first message holds for rows of any length.
        raise (first if (error.filename, error.lineno) == (first.filename, first.lineno) else error) from None


def _new_context(function: Function, geometry: ir.Geometry, fast_math: bool, forall_block: int) -> Context:
    definition = source.definition_of(function)
    frame = inlining.new_frame(function, definition, None)
    body = ir.Scope([], [], frame.locate(definition))
    program = ir.Program(frame.name, geometry, [], body, fast_math)
    cx = _Translator(program, frame, forall_block)
    if isinstance(geometry, ir.Forall):
        bounds = (1, ir.SMALL if geometry.small else MAX_FORALL_THREADS)
        cx.domain = [
            ir.Parameter(i64, f"forall[{axis}]", ir.Role.DOMAIN, bounds) for axis in range(geometry.rank)
        ]
    return cx


def _run(cx: Context, function: Function, specs: Mapping[str, Spec]) -> Context:
    frame, program, body = cx.frame, cx.program, cx.program.body
    values = {name: _argument(cx, spec, name) for name, spec in specs.items()}
    for name, value in values.items():
        if name in function.annotations:
            if problem := annotation_checks.mismatch(function.annotations[name], value):
                raise LaunchError(f"argument `{name}` of `{frame.name}` {problem}")
            values[name] = annotation_checks.enforce(cx, function.annotations[name], value, name)
    try:
        with contextlib.suppress(Unreachable):
            inlining.run(cx, frame, values)
            cx.region.append(ir.Jump([], [], body.where, body))
    except RecursionError:
        raise CompileError(f"`{frame.name}` nests branches and calls too deeply", body.where) from None
    program.parameters += [cx.log, *cx.domain] if cx.log else cx.domain
    loaded_views.verify(cx)
    if settings.audit:
        verify(program)
    simplify(program)
    return cx


def _argument(cx: Context, spec: Spec, name: str) -> Any:
    def parameter(type: Any, name: str, role: ir.Role, bounds: tuple[int, int] | None = None) -> ir.Parameter:
        cx.program.parameters.append(ir.Parameter(type, name, role, bounds))
        return cx.program.parameters[-1]

    match spec:
        case Scalar():
            return Number(parameter(spec, name, ir.Role.SCALAR), python=spec is i64)
        case SmallIntSpec():
            return python_int(parameter(i64, name, ir.Role.SCALAR, (-ir.SMALL, ir.SMALL)))
        case PythonFloatSpec():
            return Weak(parameter(f64, name, ir.Role.SCALAR), kind=FloatKind.PYTHON)
        case ConstantSpec():
            return lift(spec.value)
        case RaggedSpec():
            descriptors = parameter(Pointer.GLOBAL, name, ir.Role.DESCRIPTORS)
            return Ragged(
                descriptors, parameter(i64, f"len({name})", ir.Role.EXTENT, (0, i32.max)), spec.item
            )
        case PartitionSpec():
            whole = _argument(cx, spec.array, name)
            cx.program.partitioned.add(whole.pointer)
            return partitions.block_partition(cx, whole, spec.tile_shape, name)
        case ArraySpec():
            pointer, words = parameter(Pointer.GLOBAL, name, ir.Role.DATA), []
            for axis in range(spec.ndim):
                extent = f"len({name})" if spec.ndim == 1 else f"{name}.shape[{axis}]"
                words.append(parameter(i64, extent, ir.Role.EXTENT, memory.extent_bounds(spec)))
            for axis in range(spec.ndim):
                words.append(
                    parameter(i64, f"{name}.strides[{axis}]", ir.Role.STRIDE, memory.stride_bounds(spec))
                )
            if spec.width:
                words[spec.ndim - 1].fixed = spec.width
            short_extents = {axis: extent for axis, _, extent in spec.short_extents if extent}
            cx.passed_limits.update({(name, axis): limit for axis, limit, _ in spec.short_extents})
            for axis in range(spec.ndim):
                if axis not in short_extents:
                    cx.open_extents[words[axis]] = frozenset({(name, axis)})
            known = [
                memory.int64(n) if (n := short_extents.get(at)) else word for at, word in enumerate(words)
            ]
            view = memory.argument_view(spec, pointer, known)
            cx.arguments[pointer] = (
                view if spec.aligned_axis is None else _aligned(cx, view, spec.aligned_axis)
            )
            return cx.arguments[pointer]
        case GroupSpec(kind=Struct() as struct):
            instance = StructInstance(struct)
            for member, item in zip(struct.fields, spec.items, strict=True):
                attributes.assign(cx, instance, member, _argument(cx, item, f"{name}.{member}"))
            return instance
        case GroupSpec(kind=kind, items=(real, imag)) if kind is complex:
            return Complex(_argument(cx, real, f"{name}.real"), _argument(cx, imag, f"{name}.imag"))
    items = [_argument(cx, item, f"{name}[{position}]") for position, item in enumerate(spec.items)]
    return same_tuple(tuple.__new__(spec.kind), items)  # type: ignore[arg-type]


def _aligned(cx: Context, view: View, axis: int) -> View:
    size, strides = view.element.itemsize, list(view.strides)
    strides[axis] = memory.int64(size)
    cx.alignment.known |= dict.fromkeys([view.pointer, *strides], VECTOR_BYTES)
    cx.alignment.known[view.shape[axis]] = VECTOR_BYTES // size
    return dataclasses.replace(view, strides=tuple(strides))
