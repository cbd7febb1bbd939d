"""Matrix products and asynchronous copies, as inline PTX."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.matmul import xor_steps
from inbounds.codegen.writer import FunctionBuilder, Operand
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import LANE_BITS, MatmulOperand, MatmulSpec
from inbounds.ir.types import Scalar, f8e4m3, f8e5m2, f16, f32, i8

_REGISTERS = {"i1": "b", "i32": "r", "i64": "l", "float": "f"}
_TYPE_NAMES = {f32: "tf32", i8: "s8", f8e4m3: "e4m3", f8e5m2: "e5m2"}
_STEP_BYTES = 32  # The bytes of the inner axis that one instruction covers.
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
# Four warps make a warpgroup, whose instruction has 64 rows and up to 256 columns.
_GROUP_BITS, _GROUP_ROWS, _WIDEST = 7, 64, 256
_SPARE_REGISTERS = 32  # What the assembler wants for a `wgmma`, besides its sums.


def assembly(
    f: FunctionBuilder,
    code: str,
    inputs: Sequence[Operand] = (),
    outputs: Sequence[str] = (),
    updated: Sequence[Operand] = (),
) -> list[Operand]:
    """Emits inline PTX. In `code`, `$n` counts the outputs or the updated values, and then the inputs."""
    types = [*outputs, *(value.type for value in updated)]
    places = [*(f"={_REGISTERS[type]}" for type in types), *(_REGISTERS[value.type] for value in inputs)]
    constraints = ",".join([*places, *map(str, range(len(updated))), "~{memory}"])
    result = f"{{{', '.join(types)}}}" if len(types) > 1 else "".join(types) or "void"
    operands = ", ".join(map(str, (*inputs, *updated)))
    call = f'call {result} asm sideeffect "{code}", "{constraints}"({operands}) convergent'
    if not types:
        f.do(call)
        return []
    group = f.let(result, call)
    if len(types) == 1:
        return [group]
    return [f.let(type, f"extractvalue {group}, {position}") for position, type in enumerate(types)]


def _vector(first: int, count: int) -> str:
    return _list(range(first, first + count))


def _list(operands: Sequence[int]) -> str:
    return "{" + ", ".join(f"${each}" for each in operands) + "}"


def shared_address(f: FunctionBuilder, pointer: Operand) -> Operand:
    return f.convert("ptrtoint", pointer, "i32")


def copy(f: FunctionBuilder, target: Operand, source: Operand, is_wanted: Operand) -> None:
    """Emits `cp.async` of 16 bytes, which writes zeros if `is_wanted` is false."""
    operands = [
        shared_address(f, target),
        f.convert("ptrtoint", source, "i64"),
        f.compare("eq", is_wanted, 0),
    ]
    assembly(f, "cp.async.cg.shared.global [$0], [$1], 16, $2;", operands)


def _type_name(factor: MatmulOperand) -> str:
    type = factor.matrix.type
    return _TYPE_NAMES.get(type, type.name)


def _held(product: MatmulSpec, row: int, k: int) -> list[int]:
    """The positions of the four words of a 16 × 16 fragment, among those of a first factor in registers."""
    return [
        product.rows.index(row + down) * product.inner // 8 + k // 8 + across
        for across in (0, 1)
        for down in (0, 8)
    ]


def _fragment_positions(product: MatmulSpec, row: int, columns: Sequence[int]) -> list[int]:
    """The positions of a thread's sums in some 16 × 8 fragments, in an instruction's register order."""
    offsets = product.result.offsets
    return [
        offsets[row + down, column + across] for column in columns for down in (0, 8) for across in (0, 1)
    ]


def mma_sync(arithmetic: Arithmetic, product: MatmulSpec, args: Sequence[Operand]) -> list[Operand]:
    """Emits a product with `mma.sync`. The words of a first factor in registers follow the sums.

    For its `ldmatrix` loads, each lane points at a row of an 8 × 8 matrix.
    """
    f, (a, b, thread, *sums), result = arithmetic.f, args, product.result
    sums, words = sums[: len(result.offsets)], sums[len(result.offsets) :]
    step = _STEP_BYTES // product.a.matrix.type.itemsize
    # The instruction for 8-bit floats is too new for some drivers, so they are widened, which is exact.
    is_widened = product.a.matrix.type in (f8e4m3, f8e5m2)

    def fragments(
        factor: MatmulOperand, pointer: Operand, axis: int, outers: Sequence[int], k: int
    ) -> list[list[Operand]]:
        count = 2 if axis else 4
        rows = [(1 << bit, 0) if factor.is_outer_major else (0, 1 << bit) for bit in range(3)]
        lanes = [
            factor.place(*at)
            for at in (*rows, *([(0, step // 2), (0, 0)] if axis else [(8, 0), (0, step // 2)]))
        ]
        own = xor_steps(f, thread, lanes + result.steps(lambda *at: factor.place(at[axis], 0))[LANE_BITS:])
        kind = f"x{count}{'' if factor.is_outer_major else '.trans'}"
        code = f"ldmatrix.sync.aligned.m8n8.{kind}.shared.b16 {_vector(0, count)}, [${count}];"
        places = (f.offset(pointer, f.binary("xor", own, factor.place(outer, k))) for outer in outers)
        loaded = [assembly(f, code, [shared_address(f, place)], ["i32"] * count) for place in places]
        return [_as_halves(arithmetic, each, factor.matrix.type) for each in loaded] if is_widened else loaded

    rows, columns = product.rows[::2], product.columns[::2]
    shape, name = (16, "f16") if is_widened else (step, _type_name(product.a))
    total = "f32" if product.sum_type is f32 else "s32"
    registers = f"{_vector(0, 4)}, {_vector(4, 4)}, {_vector(8, 2)}, {_vector(0, 4)}"
    code = f"mma.sync.aligned.m16n8k{shape}.row.col.{total}.{name}.{name}.{total} {registers};"
    for k in range(0, product.inner, step):
        if words:
            lefts = [[words[at] for at in _held(product, row, k)] for row in rows]
        else:
            lefts = fragments(product.a, a, 0, rows, k)
        for column, right in zip(columns, fragments(product.b, b, 1, columns, k), strict=True):
            for row, left in zip(rows, lefts, strict=True):
                own = _fragment_positions(product, row, [column])
                for part in range(len(right) // 2):
                    factors = left[4 * part :][:4] + right[2 * part :][:2]
                    for at, value in zip(
                        own, assembly(f, code, factors, updated=[sums[at] for at in own]), strict=True
                    ):
                        sums[at] = value
    return sums


def _as_halves(arithmetic: Arithmetic, fragment: Sequence[Operand], type: Scalar) -> list[Operand]:
    """A fragment of 8-bit floats as two of f16. Both factors get the same new order along the inner axis."""
    f, count = arithmetic.f, len(fragment) // 2

    def pair(word: Operand, first: int) -> Operand:
        low, high = (
            f.resize(
                arithmetic.narrow(arithmetic.widen(f.resize(f.binary("lshr", word, shift), "i8"), type), f16),
                "i32",
            )
            for shift in (first, first + 8)
        )
        return f.binary("or", low, f.binary("shl", high, 16))

    return [
        pair(word, first)
        for part in (fragment[:count], fragment[count:])
        for first in (0, 16)
        for word in part
    ]


def sums_of(product: ir.Node) -> list[ir.Value]:
    """The operands of a MATMUL to which it adds."""
    return product.args[3 : 3 + len(product.results)]


def words_of(product: ir.Node) -> list[ir.Value]:
    """The operands of a MATMUL that hold its first factor, if that is in registers."""
    return product.args[3 + len(product.results) :]


class _WithoutWgmma(MatmulSpec):
    """A product that is left to `mma.sync`."""


def avoid_wide_wgmma(program: ir.Program, registers: int) -> None:
    """Leaves a product to `mma.sync` if a thread's registers cannot hold the sums of one `wgmma`."""
    for op in program.ops({Opcode.MATMUL}):
        if min(2 * len(op.attribute.columns), _WIDEST // 2) + _SPARE_REGISTERS > registers:
            op.attribute = _WithoutWgmma(*op.attribute)


def is_wgmma(node: ir.Node) -> bool:
    """Whether a node is a product that Hopper makes with `wgmma`."""
    return isinstance(node, ir.Op) and node.code is Opcode.MATMUL and suits_wgmma(node.attribute)


def suits_wgmma(product: MatmulSpec) -> bool:
    """Whether `wgmma` applies: each warpgroup has whole bands of 64 rows, and starts at a panel's edge."""
    if isinstance(product, _WithoutWgmma):
        return False
    matrix, width = product.b.matrix, 4 * len(product.columns)
    has_bands = product.result.owners[LANE_BITS:_GROUP_BITS] == ((0, 4), (0, 5))
    return has_bands and (product.b.is_outer_major or width * matrix.type.itemsize >= matrix.width)


def wgmma(
    f: FunctionBuilder, product: MatmulSpec, args: Sequence[Operand], starts_at_zero: bool
) -> list[Operand]:
    """Starts a product with `wgmma`. The results may be used only after `wgmma_wait`.

    The third operand is the number of the warpgroup's first thread. The words of a first factor in registers
    follow the sums.
    """
    (a, b, thread, *sums), count, size = args, len(product.result.offsets), product.a.matrix.type.itemsize
    sums, words, columns = sums[:count], sums[count:], product.columns[::2]
    step, width, is_float = _STEP_BYTES // size, min(8 * len(columns), _WIDEST), product.sum_type is f32
    types = f"{'f32' if is_float else 's32'}.{_type_name(product.a)}.{_type_name(product.b)}"
    in_memory = [(1, b)] if words else [(0, a), (1, b)]
    factors = [(product.a, product.b)[axis] for axis, _ in in_memory]
    options = ", 1, 1" * is_float + "".join(f", {int(not each.is_outer_major)}" for each in factors) * (
        size == 2
    )
    lines = ["{ .reg .b64 a, b; .reg .b32 low; wgmma.fence.sync.aligned;"]

    def describe(name: str, factor: MatmulOperand, outer: int, k: int) -> str:
        low = f"${count + len(words) + (name == 'b' and not words)}"
        lines.append(
            f"add.s32 low, {low}, {factor.place(outer, k) >> 4}; "
            f"mov.b64 {name}, {{low, {_high_word(factor)}}};"
        )
        return name

    for k in range(0, product.inner, step):
        for row in product.rows[::2]:
            for first in range(0, len(columns), width // 8):
                own = _list(_fragment_positions(product, row, columns[first:][: width // 8]))
                left = (
                    _list([count + at for at in _held(product, row, k)])
                    if words
                    else describe("a", product.a, row, k)
                )
                right, adds = describe("b", product.b, columns[first], k), int(k > 0 or not starts_at_zero)
                name = f"wgmma.mma_async.sync.aligned.m{_GROUP_ROWS}n{width}k{step}.{types}"
                lines.append(f"{name} {own}, {left}, {right}, {adds}{options};")
    code = " ".join([*lines, "wgmma.commit_group.sync.aligned; }"])
    inputs = [*words, *(_descriptor(f, product, axis, pointer, thread) for axis, pointer in in_memory)]
    if starts_at_zero:
        return assembly(f, code, inputs, [each.type for each in sums])
    return assembly(f, code, inputs, updated=sums)


def end_basic_block(f: FunctionBuilder, never: Operand) -> None:
    """Emits a branch that is not taken. The assembler moves a wait ahead of all arithmetic in its block."""
    assembly(f, "{ AGAIN: @!$0 bra DONE; nanosleep.u32 0; bra AGAIN; DONE: }", [never])


def wgmma_wait(f: FunctionBuilder, sums: Sequence[Operand], unfinished: int) -> list[Operand]:
    """Waits until at most `unfinished` products are running, and gives the sums for use after that."""
    return assembly(f, f"wgmma.wait_group.sync.aligned {unfinished};", updated=sums)


def _descriptor(
    f: FunctionBuilder, product: MatmulSpec, axis: int, pointer: Operand, thread: Operand
) -> Operand:
    """The low word of an operand's matrix descriptor: its address, and from bit 16 the step between panels.

    All fields of a descriptor are in units of 16 bytes.
    """
    factor = (product.a, product.b)[axis]
    matrix, steps = factor.matrix, product.result.steps(lambda *at: factor.place(at[axis], 0))
    start = f.binary(
        "add", shared_address(f, pointer), xor_steps(f, thread, [0] * _GROUP_BITS + steps[_GROUP_BITS:])
    )
    panels = 1 if factor.is_outer_major else matrix.rows * matrix.width >> 4
    return f.binary("or", f.binary("lshr", f.binary("and", start, 0x3FFFF), 4), panels << 16)


def _high_word(factor: MatmulOperand) -> int:
    """A matrix descriptor's high word: the step between groups of 8 rows, and from bit 30 the swizzle."""
    return 8 * factor.matrix.width >> 4 | _SWIZZLE_MODES[factor.matrix.width] << 30
