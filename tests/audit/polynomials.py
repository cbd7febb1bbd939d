"""What the prover derives from each operation, as goals: its polynomial, and the facts of its atoms."""

import random

from audit import terms
from audit.auditor import Machine
from audit.facts import Range
from audit.slices import has_bits, prove
from audit.terms import between, implies, negation
from inbounds.checks import ranges
from inbounds.checks.facts import FactStore
from inbounds.checks.host_values import HostValues
from inbounds.checks.integers import IntegerValues
from inbounds.ir import nodes as ir
from inbounds.ir.builder import Builder
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, i64, u32, u64
from inbounds.support.location import Location

TYPES = i32, u32, i64, u64
_COUNTS = Opcode.CLZ, Opcode.CTZ, Opcode.POPCOUNT
_NUMBERS = 1, 2, 3, 4, 7, 8, 12, 31, 255, -1, -4, -7, 1 << 30


def chain(seed):
    """Up to three operations. The first is each of the rules in turn, on each type."""
    chance, codes = random.Random(seed), list(ranges.RULES)
    type, where = TYPES[seed // len(codes) % len(TYPES)], Location("<chain>", "chain", 1, "", 0, 0)
    limits = None, None, (0, 100), (1, ir.SMALL), (max(type.min, -9), 9), (type.max - 9, type.max)
    values = [ir.Parameter(type, name, ir.Role.SCALAR, chance.choice(limits)) for name in "ab"]
    program = ir.Program("chain", ir.Grid((1, 1, 1)), values.copy(), ir.Scope([], [], where))
    builder = Builder(program.body.body, where)
    for code in [codes[seed % len(codes)], *chance.choices(codes[:12], k=chance.randrange(3))]:
        if code is Opcode.CAST:
            values.append(builder.cast(builder.cast(values[-1], chance.choice(TYPES)), type))
        elif code in _COUNTS:
            values.append(builder.cast(builder.op(code, values[-1], type=i32), type))
        else:
            other = chance.choice([chance.choice(values[:-1]), chance.choice(_NUMBERS)])
            values.append(builder.op(code, values[-1], other))
    return program


def verdicts(program):
    machine, integers = Machine(program), IntegerValues(program, HostValues(program), FactStore())
    facts, seen = machine.facts, set()

    def of_atom(atom):
        if atom.quotient:
            return facts.named(("//", of_polynomial(atom.quotient[0]), atom.quotient[1]))
        return machine.term(atom.value)

    def of_polynomial(poly):
        return terms.total(terms.product([own, *map(of_atom, monomial)]) for monomial, own in poly.items())

    def is_in(term, known):
        return "and", between(known.low, term, known.high), has_bits(term, known) or terms.TRUE

    def claims(atom):
        yield is_in(term := of_atom(atom), atom.defined)
        for poly, premises, _ in (*atom.given[0], *atom.given[1]):
            yield implies(
                ("and", *(("<=", 0, of_polynomial(each)) for each in premises)),
                ("<=", 0, of_polynomial(poly)),
            )
        if atom.congruent:
            yield terms.is_multiple(("-", term, of_polynomial(atom.congruent[0])), atom.congruent[1])
        if atom.cases:
            yield "or", *(("=", term, of_polynomial(case.poly)) for case in atom.cases)

    for op in program.body.body:
        if op.code in (Opcode.FLOORDIV, Opcode.MOD):
            facts.assume(negation(("=", machine.term(op.args[1]), 0)))
        machine.operation(op)
        integers.define(op)
        (poly, known), term = integers.values[op.results[0]], machine.term(op.results[0])
        yield prove(facts, is_in(term, known), True)
        facts.narrow(term, Range(*known))
        yield prove(facts, ("=", term, of_polynomial(poly)), True)
        for atom in sorted(set(poly.atoms()) - seen):
            seen.add(atom)
            yield from (prove(facts, claim, True) for claim in claims(atom))
