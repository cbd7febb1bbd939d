"""What a launch needs to know about a kernel besides its code, and how that is found in the cache.

An index entry, named by the kernel's own source and signature, lists the reads of each earlier compile.
Repeating one compile's reads gives the key of its summary. If that compile ended by asking for some extents
of the arguments, the entry lists those instead.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from inbounds.checks import host_expressions
from inbounds.frontend.specs import ExtentsWanted
from inbounds.ir import nodes as ir
from inbounds.ir.types import Pointer, f64, u64
from inbounds.language.function import Function
from inbounds.runtime.cache import store
from inbounds.runtime.cache.dependencies import Dependencies
from inbounds.runtime.cache.locations import LocationTable

if TYPE_CHECKING:
    from inbounds.checks.plan import CheckPlan

_MAX_INDEX_ITEMS = 8


class LaunchTestSummary(NamedTuple):
    """A `LaunchTest` of the check plan, as plain data."""

    expression: str
    location: int
    refusal: str | None
    is_required: bool
    is_race: bool
    variables: list[list[str]]  # Each variable of the expression, and how the user would write it.


class KernelSummary(NamedTuple):
    """The results of a kernel's analysis that every launch needs, as plain data."""

    formats: list[str]  # The `struct` format of each parameter.
    words: int  # The number of parameters that come from the arguments.
    written: list[int]  # The positions of the parameters whose arrays the kernel writes.
    relied_on: list[int]  # The positions of the arrays that decide which collectives are reached.
    copies: list[list[int]]  # The positions of each array with an assigned slice, and of its source.
    tests: list[LaunchTestSummary]
    locations: list[Any]  # The rows of a `LocationTable`.


def summarise(
    plan: CheckPlan, written: Collection[object], relied_on: Collection[object], dependencies: Dependencies
) -> KernelSummary:
    locations, parameters = LocationTable(dependencies.functions), plan.program.parameters
    tests = [
        LaunchTestSummary(
            test.expression,
            locations.add(test.where),
            test.refusal,
            test.is_required,
            test.is_race,
            [[name, plan.host.names[name]] for name in host_expressions.variables(test.expression)],
        )
        for test in plan.tests
    ]
    return KernelSummary(
        [_format(parameter) for parameter in parameters],
        sum(parameter.role is not ir.Role.DOMAIN for parameter in parameters) - bool(plan.program.prints),
        [n for n, parameter in enumerate(parameters) if parameter in written],
        [n for n, parameter in enumerate(parameters) if parameter in relied_on],
        sorted([parameters.index(each) for each in pair] for pair in plan.program.copies),
        tests,
        locations.rows,
    )


def _format(parameter: ir.Parameter) -> str:
    """Returns a parameter's `struct` format. Each fills a 64-bit word, and 16-bit floats go as f32."""
    if isinstance(parameter.type, Pointer) or parameter.type is u64:
        return "Q"
    return "d" if parameter.type is f64 else "f4x" if parameter.type.is_float else "q"


def find(function: Function, signature: Any) -> tuple[Dependencies, KernelSummary] | None:
    """Returns the dependencies and summary of a cached compile that is valid for this program, or None.

    Raises `ExtentsWanted` if that compile did.
    """
    if store.why_unused():
        return None
    dependencies = Dependencies(function, signature)
    index = store.load(dependencies.index_key)
    for position, reads in enumerate(index.metadata if index else ()):
        dependencies = Dependencies(function, signature) if position else dependencies
        dependencies.repeat(reads)
        if dependencies.is_complete and (entry := store.load(dependencies.key)):
            if isinstance(entry.metadata, dict):
                raise ExtentsWanted(frozenset(map(tuple, entry.metadata["extents"])))
            summary = KernelSummary(*entry.metadata)
            return dependencies, summary._replace(tests=[LaunchTestSummary(*test) for test in summary.tests])
    return None


def save(dependencies: Dependencies, summary: KernelSummary | dict[str, Any]) -> None:
    if dependencies.is_complete:
        store.save(dependencies.key, store.CacheEntry(summary))
        index, latest = store.load(dependencies.index_key), [list(step) for step in dependencies.reads]
        others = [reads for reads in (index.metadata if index else ()) if reads != latest]
        store.save(dependencies.index_key, store.CacheEntry([latest, *others][:_MAX_INDEX_ITEMS]))
