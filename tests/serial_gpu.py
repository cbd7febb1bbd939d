"""Runs the GPU lowering of a `forall` kernel on the CPU, one thread after another.

The arrays must lie in the first half of one buffer. Each access marks its bytes in the second half.
"""

import ctypes
import math
import struct
from typing import ClassVar

import numpy as np

from inbounds.codegen import llvm
from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.cuda.kernel import TRAITS
from inbounds.codegen.gpu.coarsening import Coarsening, reciprocals
from inbounds.codegen.gpu.lowering import GpuLowering
from inbounds.codegen.writer import FunctionBuilder, Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, f64
from inbounds.runtime.backends.gpu import host_floats

HALF = 3 << 16
READ, WRITTEN, MISALIGNED, WIDE = 1, 2, 4, 8


class SerialLowering(GpuLowering):
    pointer_types: ClassVar = {Pointer.GLOBAL: "ptr"}
    barrier = barrier_any = warp_sync = ballot = shuffle_word = has_faulted = storage = None

    def __init__(self, program, unshared, options, is_plain):
        super().__init__(program, unshared, "thread", options)
        f, self.vectorises = self.f, not is_plain
        if is_plain:
            self.coarsening, self.items_per_thread = Coarsening(1, None), 1
        self.arithmetic = Arithmetic(f, False)
        self.receive_parameters()
        self.record, self.number = f.parameter("ptr"), f.parameter("i64")
        self.write_body()
        f.do("ret void")
        f.finish()
        main = FunctionBuilder(self.module, "main")
        words, record, threads = (main.parameter(type) for type in ("ptr", "ptr", "i64"))
        types = [text.split()[0] for text in f.parameters[:-2]]
        args = [main.load(type, main.offset(words, 8 * n)) for n, type in enumerate(types)]
        with main.counting(word(0), threads) as number:
            main.call("void", "thread", *args, record, number)
        main.do("ret void")
        main.finish(prefix="")

    def position(self, code, axis):
        return self.f.binary("udiv" if code is Opcode.BLOCK_ID else "urem", self.number, ir.FORALL_BLOCK)

    def end_thread(self):
        self.f.do("ret void")

    def fault_handler(self, site, reported):
        distance = self.item.distance

        def fault():
            f, block, thread = self.f, self.position(Opcode.BLOCK_ID, 0), self.position(Opcode.THREAD_ID, 0)
            first = f.binary("add", f.binary("mul", block, ir.FORALL_BLOCK * self.items_per_thread), thread)
            flat = f.binary("add", first, f.resize(distance, "i64", signed=True))
            for n, value in enumerate([word(site), flat, f.resize(reported[0], "i64", signed=True)]):
                f.store(value, f.offset(self.record, 8 * n))
            self.end_thread()

        return fault

    def mark(self, pointer, values, kind):
        f, size = self.f, sum(value.type.itemsize for value in values)
        address, type = f.convert("ptrtoint", pointer, "i64"), f"i{8 * size}"
        good, bad = (
            word(int.from_bytes(bytes([kind | WIDE * (len(values) > 1) | flag]) * size), type)
            for flag in (0, MISALIGNED)
        )
        marks = f.select(f.compare("eq", f.binary("and", address, size - 1), 0), good, bad)
        place = f.from_bits(f.binary("add", address, HALF), "ptr")
        f.do(
            f"store {f.binary('or', f.let(type, f'load {type}, {place}, align 1'), marks)}, {place}, align 1"
        )

    def load(self, op):
        self.mark(self.use(op.args[0]), op.results, READ)
        return super().load(op)

    def store(self, op, pointer, values):
        self.mark(pointer, op.args[1:], WRITTEN)
        super().store(op, pointer, values)

    def has_wide_atomic_add(self, type):
        return type.is_float

    def atomic(self, op, args):
        self.mark(args[0], op.args[1:], WRITTEN)
        for n, value in enumerate(args[1:]):
            single = ir.Op(op.args[:2], [], op.where, op.code, op.attribute)
            super().atomic(single, [self.f.offset(args[0], n, value.type), value])
        return Operand(args[1].type, "poison") if op.results else None


_compiled = {}


def run(launch, args, is_plain=False):
    """Launches, with one index for each thread if `is_plain`. Gives a fault's site, flat index and value."""
    arguments = launch._kernel._arguments(args, {})
    code, domain = launch._choose(arguments)[0], launch._domain
    if (code, is_plain) not in _compiled:
        _compiled[code, is_plain] = _compile(code, is_plain)
    lowering, _, main = _compiled[code, is_plain]
    summary, floats = code.analysed.summary, lowering.host_floats.passed
    words = [*arguments.words, *domain, *reciprocals(domain)]
    words += host_floats.evaluator([*floats.values()], summary.words, len(domain))(*arguments.words, *domain)
    formats = [*summary.formats, *"Q" * (len(domain) - 1), *("d" if v.type is f64 else "f4x" for v in floats)]
    blocks, record = -(-math.prod(domain) // (ir.FORALL_BLOCK * lowering.items_per_thread)), np.full(3, -1)
    main(struct.pack("=" + "".join(formats), *words), record.ctypes.data, blocks * ir.FORALL_BLOCK)
    return None if record[0] < 0 else tuple(record.tolist())


def _compile(code, is_plain):
    variant = code.variant
    program = code.plan.placed(variant.failed, TRAITS, variant.aliased)
    lowering = SerialLowering(
        program, code.analysed.passes._unshared(variant.aliased), code.options, is_plain
    )
    with llvm.session() as binding:
        module = binding.parse_assembly(str(lowering.module))
        module.verify()
        machine = binding.Target.from_default_triple().create_target_machine(opt=0)
        engine = binding.create_mcjit_compiler(module, machine)
        address = engine.get_function_address("main")
    return lowering, engine, ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64)(address)
