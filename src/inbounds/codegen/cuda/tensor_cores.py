"""Matrix products and asynchronous copies, as inline PTX."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from inbounds.codegen.matmul import xor_steps
from inbounds.codegen.writer import FunctionBuilder, Operand
from inbounds.ir.tiles import LANE_BITS, MatmulOperand, MatmulSpec
from inbounds.ir.types import f32

_REGISTERS = {"i1": "b", "i32": "r", "i64": "l", "float": "f"}
_STEP_BYTES = 32  # The bytes of the inner axis that one instruction covers.
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
# Four warps make a warpgroup, whose instruction has 64 rows and up to 256 columns.
_GROUP_BITS, _GROUP_ROWS, _WIDEST = 7, 64, 256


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
    result = f"{{{', '.join(types)}}}" if types else "void"
    operands = ", ".join(map(str, (*inputs, *updated)))
    call = f'call {result} asm sideeffect "{code}", "{constraints}"({operands}) convergent'
    if not types:
        f.do(call)
        return []
    group = f.let(result, call)
    return [f.let(type, f"extractvalue {group}, {position}") for position, type in enumerate(types)]


def _vector(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + k}" for k in range(count)) + "}"


def _address(f: FunctionBuilder, pointer: Operand, type: str = "i32") -> Operand:
    return f.convert("ptrtoint", pointer, type)


def copy(f: FunctionBuilder, target: Operand, source: Operand, is_wanted: Operand) -> None:
    """Emits `cp.async` of 16 bytes, which writes zeros if `is_wanted` is false."""
    operands = [_address(f, target), _address(f, source, "i64"), f.compare("eq", is_wanted, 0)]
    assembly(f, "cp.async.cg.shared.global [$0], [$1], 16, $2;", operands)


def _type_name(product: MatmulSpec) -> str:
    type = product.a.matrix.type
    return "tf32" if type is f32 else type.name


def _fragment_positions(product: MatmulSpec, row: int, columns: Sequence[int]) -> list[int]:
    """The positions of a thread's sums in some 16 × 8 fragments, in an instruction's register order."""
    offsets = product.result.offsets
    return [
        offsets[row + down, column + across] for column in columns for down in (0, 8) for across in (0, 1)
    ]


def mma_sync(f: FunctionBuilder, product: MatmulSpec, args: Sequence[Operand]) -> list[Operand]:
    """Emits a product with `mma.sync`.

    For its `ldmatrix` loads, each lane points at a row of an 8 × 8 matrix.
    """
    (a, b, thread, *sums), result = args, product.result
    step, name = _STEP_BYTES // product.a.matrix.type.itemsize, _type_name(product)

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
        return [assembly(f, code, [_address(f, place)], ["i32"] * count) for place in places]

    rows, columns = product.rows[::2], product.columns[::2]
    registers = f"{_vector(0, 4)}, {_vector(4, 4)}, {_vector(8, 2)}, {_vector(0, 4)}"
    code = f"mma.sync.aligned.m16n8k{step}.row.col.f32.{name}.{name}.f32 {registers};"
    for k in range(0, product.inner, step):
        lefts = fragments(product.a, a, 0, rows, k)
        for column, right in zip(columns, fragments(product.b, b, 1, columns, k), strict=True):
            for row, left in zip(rows, lefts, strict=True):
                own = _fragment_positions(product, row, [column])
                for position, value in zip(
                    own, assembly(f, code, left + right, updated=[sums[at] for at in own]), strict=True
                ):
                    sums[position] = value
    return sums


def suits_wgmma(product: MatmulSpec) -> bool:
    """Whether `wgmma` applies: each warpgroup has whole bands of 64 rows, and starts at a panel's edge."""
    matrix, width = product.b.matrix, 4 * len(product.columns)
    has_bands = product.result.owners[LANE_BITS:_GROUP_BITS] == ((0, 4), (0, 5))
    return has_bands and (product.b.is_outer_major or width * matrix.type.itemsize >= matrix.width)


def wgmma(
    f: FunctionBuilder, product: MatmulSpec, args: Sequence[Operand], meanwhile: Sequence[Callable[[], None]]
) -> list[Operand]:
    """Emits a product with `wgmma`. The results may be used only after `wgmma_wait`.

    The code that the callbacks in `meanwhile` emit is spread between the steps, where the thread would
    otherwise wait for the tensor cores.
    """
    a, b, thread, *sums = args
    step, name, count = _STEP_BYTES // product.a.matrix.type.itemsize, _type_name(product), len(sums)
    columns = product.columns[::2]
    width = min(8 * len(columns), _WIDEST)
    transposes = (
        ""
        if name == "tf32"
        else "".join(f", {int(not each.is_outer_major)}" for each in (product.a, product.b))
    )
    descriptors = [_descriptor(f, product, axis, pointer, thread) for axis, pointer in enumerate((a, b))]
    gaps = max(product.inner // step - 1, 1)
    for gap, k in enumerate(range(0, product.inner, step)):
        lines = ["{ .reg .b64 a, b; .reg .b32 low; .reg .pred p; setp.eq.u32 p, 0, 0;"]
        lines += ["wgmma.fence.sync.aligned;"] * (k == 0)
        for row in product.rows[::2]:
            for first in range(0, len(columns), width // 8):
                own = ", ".join(
                    f"${at}" for at in _fragment_positions(product, row, columns[first:][: width // 8])
                )
                lines += (
                    f"add.s32 low, ${count}, {product.a.place(row, k) >> 4};",
                    f"mov.b64 a, {{low, {_high_word(product.a)}}};",
                    f"add.s32 low, ${count + 1}, {product.b.place(columns[first], k) >> 4};",
                    f"mov.b64 b, {{low, {_high_word(product.b)}}};",
                    f"wgmma.mma_async.sync.aligned.m{_GROUP_ROWS}n{width}k{step}.f32.{name}.{name} "
                    f"{{{own}}}, a, b, p, 1, 1{transposes};",
                )
        lines += ["wgmma.commit_group.sync.aligned;"] * (k + step == product.inner)
        sums = assembly(f, " ".join([*lines, "}"]), descriptors, updated=sums)
        for write in meanwhile[len(meanwhile) * gap // gaps : len(meanwhile) * (gap + 1) // gaps]:
            write()
    return sums


def wgmma_wait(f: FunctionBuilder, sums: Sequence[Operand], unfinished: int = 0) -> list[Operand]:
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
        "add", _address(f, pointer), xor_steps(f, thread, [0] * _GROUP_BITS + steps[_GROUP_BITS:])
    )
    panels = 1 if factor.is_outer_major else matrix.rows * matrix.width >> 4
    return f.binary("or", f.binary("lshr", f.binary("and", start, 0x3FFFF), 4), panels << 16)


def _high_word(factor: MatmulOperand) -> int:
    """A matrix descriptor's high word: the step between groups of 8 rows, and from bit 30 the swizzle."""
    return 8 * factor.matrix.width >> 4 | _SWIZZLE_MODES[factor.matrix.width] << 30
