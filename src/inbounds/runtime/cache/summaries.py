"""What a launch needs to know of a kernel besides its code, as plain data, and how that is found again.

An index, named by the kernel's own source and signature, lists the scripts of earlier compiles. Playing one
gives the key of a summary.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from inbounds.checks import host_expressions
from inbounds.ir import nodes as ir
from inbounds.ir.types import Pointer, f64, u64
from inbounds.language.function import Function
from inbounds.runtime.cache import store
from inbounds.runtime.cache.dependencies import Reads
from inbounds.runtime.cache.locations import Places

if TYPE_CHECKING:
    from inbounds.checks.plan import CheckPlan

_MOST_SCRIPTS = 8


class Test(NamedTuple):
    """A `LaunchTest`."""

    expression: str
    place: int
    refusal: str | None
    is_required: bool
    is_race: bool
    variables: list[list[str]]  # each with how the user would write it


class Summary(NamedTuple):
    formats: list[str]  # of each parameter, for `struct`
    words: int  # how many of those come from the arguments
    written: list[int]  # positions among the parameters
    relied_on: list[int]
    tests: list[Test]
    places: list[Any]


def summarise(
    plan: CheckPlan, written: Collection[object], relied_on: Collection[object], reads: Reads
) -> Summary:
    places, parameters = Places(reads.functions), plan.program.parameters
    tests = [
        Test(
            test.expression,
            places.add(test.where),
            test.refusal,
            test.is_required,
            test.is_race,
            [[name, plan.host.names[name]] for name in host_expressions.variables(test.expression)],
        )
        for test in plan.tests
    ]
    return Summary(
        [_format(parameter) for parameter in parameters],
        sum(parameter.role is not ir.Role.DOMAIN for parameter in parameters) - bool(plan.program.prints),
        [n for n, parameter in enumerate(parameters) if parameter in written],
        [n for n, parameter in enumerate(parameters) if parameter in relied_on],
        tests,
        places.rows,
    )


def _format(parameter: ir.Parameter) -> str:
    """Each parameter fills a 64-bit word. Halves travel as f32."""
    if isinstance(parameter.type, Pointer) or parameter.type is u64:
        return "Q"
    return "d" if parameter.type is f64 else "f4x" if parameter.type.is_float else "q"


def find(function: Function, signature: Any) -> tuple[Reads, Summary] | None:
    if store.why_unused():
        return None
    reads = Reads(function, signature)
    index = store.load(reads.index_key)
    for position, script in enumerate(index.facts if index else ()):
        reads = Reads(function, signature) if position else reads
        reads.play(script)
        if reads.is_complete and (entry := store.load(reads.key)):
            summary = Summary(*entry.facts)
            return reads, summary._replace(tests=[Test(*test) for test in summary.tests])
    return None


def save(reads: Reads, summary: Summary) -> None:
    if reads.is_complete:
        store.save(reads.key, store.Entry(summary))
        index, ours = store.load(reads.index_key), [list(step) for step in reads.script]
        others = [script for script in (index.facts if index else ()) if script != ours]
        store.save(reads.index_key, store.Entry([ours, *others][:_MOST_SCRIPTS]))
