"""Faults planted in the compiler, each of which the audit must refute. Without the fault, it confirms all."""

import numpy as np
from differential.internals import Prepared

import inbounds as ib
from audit import polynomials, rules, views
from audit.auditor import audit
from audit.places import audit_with_places
from audit.solver import Verdict
from inbounds.checks import hoisting, host_values, integers, loops, ranges
from inbounds.checks.facts import define_bound
from inbounds.frontend import views as frontend_views
from inbounds.frontend.tiles import shared_memory
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i8, i64, u8


def unconfirmed(function, *arguments):
    """The kind, verdict and source of each obligation that is not confirmed."""
    with ib.settings.override(cache=False):
        plan = Prepared(ib.kernel(function).forall(1), arguments).analysed.plan
    return {(each.kind, each.verdict, each.node.where.text) for each in audit(plan) if each.verdict}


def refutes(monkeypatch, plant, kind, source, function, *arguments):
    assert not unconfirmed(function, *arguments)
    plant(monkeypatch)
    assert (kind, Verdict.REFUTED, source) in unconfirmed(function, *arguments)


WORDS = np.zeros(8, np.int64)


def let_a_views_rows_wrap(monkeypatch):
    def require(cx, view, subject, problem, *alternatives, require=frontend_views._require):
        if "longer than" not in problem:
            require(cx, view, subject, problem, *alternatives)

    monkeypatch.setattr(frontend_views, "_require", require)


def test_an_extent_that_wraps_in_a_kernel(monkeypatch):
    def kernel(out, data, header):
        k, columns = header[0], header[1]
        table = data[:0].reshape((0, columns)).view(ib.u8)
        column = table.T[k]
        if table.shape[1] <= len(out):
            out[k] = len(column)

    refutes(monkeypatch, let_a_views_rows_wrap, "axiom", "table.T[k]", kernel, WORDS, WORDS, WORDS)
    assert ("check", Verdict.REFUTED, "out[k]") in unconfirmed(kernel, WORDS, WORDS, WORDS)


def test_an_extent_that_wraps_in_the_operation(monkeypatch):
    let_a_views_rows_wrap(monkeypatch)
    assert Verdict.REFUTED in views.reinterpreted(i64, u8)


def bound_an_exclusive_or_by_its_operands(monkeypatch):
    monkeypatch.setitem(ranges.RULES, Opcode.XOR, lambda a, b, _: ranges.hull([ranges.exactly(0), a, b]))


def test_an_unsound_range_in_the_rule(monkeypatch):
    bound_an_exclusive_or_by_its_operands(monkeypatch)
    assert Verdict.REFUTED in rules.range_rule(Opcode.XOR, i8)


def test_an_unsound_range_in_a_kernel(monkeypatch):
    def kernel(a):
        scratch = ib.local(3, ib.i64)
        scratch[a[0] % 3 ^ a[1] % 3] = 1

    refutes(
        monkeypatch,
        bound_an_exclusive_or_by_its_operands,
        "check",
        "scratch[a[0] % 3 ^ a[1] % 3]",
        kernel,
        WORDS,
    )


def test_a_range_that_only_narrowing_uses(monkeypatch):
    def plant(monkeypatch):
        monkeypatch.setitem(
            ranges.RULES, Opcode.MUL, lambda a, b, _: ranges.between(a.low * b.low, a.high * b.high)
        )

    def kernel(a, b):
        a[0] = int(b[0]) * int(b[1])

    refutes(monkeypatch, plant, "lemma", "int(b[0]) * int(b[1])", kernel, WORDS, np.zeros(2, np.int32))


def forget_that_a_divisor_may_be_negative(monkeypatch):
    def relate(self, atom, code, a, b, relate=integers.IntegerValues._relate):
        relate(self, atom, code, a, b)
        if code is Opcode.MOD:
            define_bound(atom, b - 1 - atom.poly)
            define_bound(atom, atom.poly)

    monkeypatch.setattr(integers.IntegerValues, "_relate", relate)


def test_an_unsound_fact_in_the_rule(monkeypatch):
    forget_that_a_divisor_may_be_negative(monkeypatch)
    first = list(ranges.RULES).index(Opcode.MOD)
    seeds = range(first, 2000, len(ranges.RULES))
    assert any(Verdict.REFUTED in polynomials.verdicts(polynomials.chain(seed)) for seed in seeds)


def test_an_unsound_fact_in_a_kernel(monkeypatch):
    def kernel(a):
        k, n = a[0], a[1]
        if n <= len(a):
            a[k % n] = 1

    refutes(monkeypatch, forget_that_a_divisor_may_be_negative, "check", "a[k % n]", kernel, WORDS)


def test_an_invariant_that_is_not_shown(monkeypatch):
    def kernel(a):
        k = 0
        while a[k]:
            k += 1

    assert not unconfirmed(kernel, WORDS)
    monkeypatch.setattr(loops.Invariants, "verify", lambda self, jump: None)
    assert ("lemma", Verdict.REFUTED) in {obligation[:2] for obligation in unconfirmed(kernel, WORDS)}


def test_a_loops_test_that_wraps(monkeypatch):
    def plant(monkeypatch):
        monkeypatch.setattr(hoisting, "_is_comparable", lambda poly: True)

    def kernel(a):
        for k in range(a[0]):
            a[4 * k] = 1

    refutes(monkeypatch, plant, "check", "a[4 * k]", kernel, WORDS)


def test_a_launch_test_that_is_written_wrongly(monkeypatch):
    def plant(monkeypatch):
        monkeypatch.setitem(host_values._PLAIN, Opcode.XOR, "({} & {})")

    def kernel(a, m, n):
        a[m ^ n] = 1

    refutes(monkeypatch, plant, "check", "a[m ^ n]", kernel, WORDS, 1, 2)


def test_a_launch_test_on_a_float(monkeypatch):
    def plant(monkeypatch):
        monkeypatch.setattr(host_values.HostValues, "of", host_values.HostValues.text)

    def kernel(a, x):
        a[len(a) if x > 0 else 0] = 1

    refutes(monkeypatch, plant, "check", "a[len(a) if x > 0 else 0]", kernel, WORDS, np.float64(0))


def test_a_tables_entry_that_is_overlooked(monkeypatch):
    def plant(monkeypatch):
        def entries(table, type, low, high, *rest, entries=integers._range_of_entries):
            return entries(table, type, low, high - 1, *rest)

        monkeypatch.setattr(integers, "_range_of_entries", entries)

    table = ib.table([0, 1, 2, 9, 99])

    def kernel(a):
        ib.local(3, ib.i64)[table[a[0] & 3]] = 1

    refutes(monkeypatch, plant, "lemma", "table[a[0] & 3]", kernel, WORDS)


def test_a_vector_that_is_taken_to_be_aligned(monkeypatch):
    def plant(monkeypatch):
        monkeypatch.setattr(integers.IntegerValues, "address", lambda self, pointer: self._origin(pointer)[1])

    def kernel(a, n):
        a[0] = sum(ib.load_vector(a, 2 * n, 2))

    refutes(monkeypatch, plant, "check", "ib.load_vector(a, 2 * n, 2)", kernel, WORDS, 1)


def test_scratch_memory_that_is_too_small_for_a_gather(monkeypatch):
    def kernel(a):
        tile = ib.tiles(a, 8)[0]
        ib.tiles(a, 8)[0] = tile[tile]

    def verdicts():
        with ib.settings.override(cache=False):
            plan = Prepared(ib.kernel(kernel)[1, 32], (WORDS,)).analysed.plan
        return {each.verdict for each in audit_with_places(plan) if each.kind == "place"}

    assert verdicts() == {Verdict.CONFIRMED}
    monkeypatch.setattr(
        shared_memory, "scratch", lambda cx, size, own=shared_memory.scratch: own(cx, size - 16)
    )
    assert Verdict.REFUTED in verdicts()
