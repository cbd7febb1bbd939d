"""What a GPU thread does when it fails a check. It never traps, so the context lives on.

A kernel takes two more parameters: the address of its stream's fault state, and the number of the
launch. The first thread to claim the state writes a record to mapped host memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen.cuda.nvvm import GLOBAL, special_register
from inbounds.codegen.fault_record import FAULT_RECORD_WORDS
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, word

# 64-bit words of the state, in device memory.
CLAIMED, FAULTED_LAUNCH, RECORD_ADDRESS = range(3)
STATE_WORDS = 3
# 64-bit words of the record. The launch is written last, and is never 0.
LAUNCH, RECORD = range(2)
RECORD_WORDS = RECORD + FAULT_RECORD_WORDS


def record(
    f: FunctionBuilder,
    state: Operand,
    launch: Operand,
    site: int,
    offset: Operand,
    reported: Sequence[Operand],
) -> None:
    """Emits a call that records a fault. `offset` is added to the thread's number in the record."""
    name = "_".join(["fault", *(value.type for value in (offset, *reported))])
    if name not in f.module.definitions:
        _write_recorder(f.module, name, [value.type for value in (offset, *reported)])
    f.call("void", name, state, launch, word(site, "i32"), offset, *reported)


def has_faulted(f: FunctionBuilder, state: Operand, launch: Operand) -> Operand:
    """Whether any thread of this launch has faulted."""
    return f.compare(
        "eq", f.let("i64", f"load volatile i64, {f.offset(state, FAULTED_LAUNCH, 'i64')}"), launch
    )


def _flat(f: FunctionBuilder, position: str, extent: str) -> Operand:
    flat = special_register(f, position, 2)
    for axis in (1, 0):
        flat = f.binary(
            "add",
            f.binary("mul", flat, special_register(f, extent, axis)),
            special_register(f, position, axis),
        )
    return flat


def _write_recorder(module: Module, name: str, types: Sequence[str]) -> None:
    """Defines the cold function that claims and writes the fault record.

    The function must return. NVIDIA's assembler treats a call that does not return as the end of the whole
    warp, and lets it overwrite uniform registers in which the other lanes still hold addresses.
    """
    f = FunctionBuilder(module, name)
    state, launch, site = (f.parameter(type) for type in (GLOBAL, "i64", "i32"))
    offset, *reported = [f.resize(f.parameter(type), "i64", signed=True) for type in types]
    # Millions of threads may get here; all but the first few leave after one read.
    with f.unless(f.binary("xor", has_faulted(f, state, launch), 1)):
        f.do("ret void")
    f.do(f"store volatile {launch}, {f.offset(state, FAULTED_LAUNCH, 'i64')}")
    claimed = f.let(
        "i64", f'atomicrmw xchg {f.offset(state, CLAIMED, "i64")}, i64 1 syncscope("device") monotonic'
    )
    with f.unless(f.compare("eq", claimed, 0)):
        f.do("ret void")
    record = f.load(GLOBAL, f.offset(state, RECORD_ADDRESS, "i64"))
    thread = f.binary("add", _flat(f, "tid", "ntid"), offset)
    words = [f.resize(site, "i64"), _flat(f, "ctaid", "nctaid"), thread, *reported]
    for position, value in enumerate(words):
        f.do(f"store volatile {value}, {f.offset(record, RECORD + position, 'i64')}")
    f.do("fence seq_cst")
    f.do(f"store volatile {launch}, {f.offset(record, LAUNCH, 'i64')}")
    f.do("ret void")
    # Merging two calls would put the choice of their arguments on the path that passes.
    f.finish(attributes="cold noinline nomerge")
