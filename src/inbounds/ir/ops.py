"""The operations of the IR, and what each means."""

from __future__ import annotations

import enum


class Opcode(enum.Enum):
    """An operation. Operands and result share one type unless a comment says otherwise.

    Integer arithmetic wraps, and takes its signedness from the type. It is done in 32 or 64 bits, and
    float arithmetic in f32 or f64: narrower values are only loaded, stored, cast, selected and shuffled.
    """

    __hash__ = object.__hash__  # Enum's own is in Python, and passes look codes up all the time.

    # Integers and floats.
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    MUL_WIDE = enum.auto()  # (i32, i32) -> i64
    # Integers. The divisor is never zero, because a check comes first.
    FLOORDIV = enum.auto()
    MOD = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    # Integers and bools.
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    # (value, count of any integer type). A negative or over-wide count gives 0 or the sign fill.
    SHL = enum.auto()
    SHR = enum.auto()
    # Integers, giving i32. CLZ and CTZ of zero give the width.
    CLZ = enum.auto()
    CTZ = enum.auto()
    POPCOUNT = enum.auto()
    BIT_REVERSE = enum.auto()
    # u32: (high, low, count modulo 32), and (low, high, selector).
    FUNNEL_LEFT = enum.auto()
    FUNNEL_RIGHT = enum.auto()
    BYTE_PERMUTE = enum.auto()
    # Floats.
    DIV = enum.auto()
    NEG = enum.auto()
    FMA = enum.auto()
    MATH = enum.auto()  # attribute: a name in MATH_FUNCTIONS, with C's meaning
    # Integers or floats, giving bool. Only NE holds for a NaN.
    EQ = enum.auto()
    NE = enum.auto()
    LT = enum.auto()
    LE = enum.auto()
    SELECT = enum.auto()  # (bool, if true, if false)
    # Between number types. Integers wrap; floats round to nearest even; float to integer truncates and
    # saturates, NaN giving 0. Nothing is cast to bool; narrower floats come from f32 or f64 and go to f32.
    # What is too large for f8e4m3, which has no infinity, saturates.
    CAST = enum.auto()
    BIT_CAST = enum.auto()

    # i64. The attribute is the axis. A `forall` kernel has only GLOBAL_ID, a grid kernel only the others.
    GLOBAL_ID = enum.auto()
    THREAD_ID = enum.auto()
    BLOCK_ID = enum.auto()
    GRID_SIZE = enum.auto()

    # Pointers to storage that is 16-byte aligned, the same each time that a thread runs the operation.
    SHARED = enum.auto()  # attribute: size in bytes
    LOCAL = enum.auto()  # attribute: size in bytes
    TABLE = enum.auto()  # attribute: a contiguous NumPy array
    ELEMENT = enum.auto()  # (pointer, integer index, integer stride in bytes): pointer + index * stride
    # (pointer) -> i64. Only its low four bits, and the distance to another, have a meaning.
    ADDRESS = enum.auto()
    # One access of consecutive elements, aligned to their total size. A bool is a byte, true if not 0.
    LOAD = enum.auto()  # (pointer) -> values; a pointer is loaded only from a ragged array's descriptors
    STORE = enum.auto()  # (pointer, values...)
    # (pointer, value) -> the old value. Attribute: add, min, max, and, or, xor or exchange.
    # On floats, min and max ignore a NaN. The floats may be f16 or bf16.
    ATOMIC = enum.auto()
    COMPARE_EXCHANGE = enum.auto()  # (pointer, expected, value) -> the old value
    ATOMIC_LOAD = enum.auto()
    ATOMIC_STORE = enum.auto()
    FENCE = enum.auto()

    # (values of any types...). Attribute: a `debug_info.Scope`. Only the interpreter can run it.
    BREAKPOINT = enum.auto()

    # Copies that carry what the front end knows to `checks/block_atomics.py`. No folding looks through them,
    # and they are removed once convergence is verified.
    REDUCED = enum.auto()  # (value, bool): a tile's result, which is the same in all threads if the bool is
    PER_THREAD = enum.auto()  # (value): an operand of an atomic that each thread makes, even if all agree

    # A marker for the uniformity analysis, which emits no code: all threads of the block must reach it
    # together, and with equal operands.
    REQUIRE_UNIFORM = enum.auto()
    # (pointer, constant offset in bytes, details...) -> their sum, the address of a tile that is about to be
    # filled. Attribute: a `staging.Fetch`, `staging.Spill` or `staging.Deposit`.
    STAGE = enum.auto()
    # (shared pointer, global pointer, bool): starts copying 16 aligned bytes, or zeros if the bool is false.
    COPY = enum.auto()
    COMMIT_COPIES = enum.auto()  # Closes a group: the thread's copies since its previous commit.
    # Waits until at most `attribute` groups are under way, unless that is None. After the next barrier, a
    # MATMUL sees those copies and the thread's earlier stores.
    AWAIT_COPIES = enum.auto()
    # (shared pointer, shared pointer, i32 thread number, sums...) -> sums. Attribute: a `tiles.MatmulSpec`.
    # Gives the thread's elements of the product, plus the sums. The device chooses the order of the
    # additions.
    MATMUL = enum.auto()
    # An instruction of one target, which only its own passes make. The attribute says which.
    NATIVE = enum.auto()

    # Threads are numbered with axis 0 fastest, and a warp is 32 consecutive ones.
    BARRIER = enum.auto()
    BLOCK_ANY = enum.auto()
    BLOCK_BROADCAST = enum.auto()  # (value, i32 thread number within the block)
    # (value, i32 in 0..31). Attribute: index, xor, up or down; past the edge a lane keeps its value.
    SHUFFLE = enum.auto()
    WARP_BROADCAST = enum.auto()  # (value, i32 in 0..31)
    BALLOT = enum.auto()  # (bool) -> u32
    WARP_SUM = enum.auto()  # for d in 16, 8, 4, 2, 1: each lane adds the value of lane ^ d
    WARP_SCAN = enum.auto()  # for d in 1, 2, 4, 8, 16: each lane from d up adds the value of lane - d
    WARP_SYNC = enum.auto()


def _span(first: Opcode, last: Opcode) -> frozenset[Opcode]:
    return frozenset(code for code in Opcode if first.value <= code.value <= last.value)


COMPARISONS = _span(Opcode.EQ, Opcode.LE)
ARITHMETIC = _span(Opcode.ADD, Opcode.BIT_CAST)
IDENTITIES = _span(Opcode.GLOBAL_ID, Opcode.GRID_SIZE)
ATOMICS = _span(Opcode.ATOMIC, Opcode.ATOMIC_STORE)
BLOCK_COLLECTIVES = _span(Opcode.BARRIER, Opcode.BLOCK_BROADCAST)
WARP_COLLECTIVES = _span(Opcode.SHUFFLE, Opcode.WARP_SYNC)
COLLECTIVES = BLOCK_COLLECTIVES | WARP_COLLECTIVES
MARKS = _span(Opcode.REDUCED, Opcode.PER_THREAD)
COPIES = _span(Opcode.COPY, Opcode.AWAIT_COPIES)
NEEDS_WHOLE_BLOCK = BLOCK_COLLECTIVES | {Opcode.REQUIRE_UNIFORM, Opcode.MATMUL}
WRITES = frozenset({Opcode.STORE, Opcode.ATOMIC, Opcode.COMPARE_EXCHANGE, Opcode.ATOMIC_STORE})
# Operations whose result depends on their operands alone.
PURE = ARITHMETIC | IDENTITIES | {Opcode.ELEMENT, Opcode.ADDRESS, Opcode.TABLE}
# Operations that may be dropped when nothing uses their results.
REMOVABLE = PURE | MARKS | {Opcode.LOAD, Opcode.SHARED, Opcode.LOCAL}

WARP_SIZE = 32

# The attribute of an integer ADD, SUB or MUL that cannot wrap, or of a shift whose count is within the width.
PROVED = "proved"
# The attribute of a REQUIRE_UNIFORM that marks `+=` or the like on the tile at its first operand.
UPDATE = "update"
# The attribute of a STORE that should bypass the caches (a non-temporal store). It changes no result.
UNCACHED = "uncached"

# The functions of MATH, by number of operands.
MATH_FUNCTIONS = {
    **dict.fromkeys(("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "cbrt"), 1),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("erf", "erfc", "tgamma", "lgamma"), 1),
    **dict.fromkeys(("pow", "atan2", "hypot", "fmod", "copysign", "fmin", "fmax"), 2),
}
