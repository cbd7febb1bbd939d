"""What the numbers in a fault record or a print log stand for, as plain data that is cached with the code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from inbounds.ir import nodes as ir
from inbounds.ir.types import SCALARS, u64
from inbounds.language.function import Function
from inbounds.runtime.cache.locations import Places

_SCALARS = {scalar.name: scalar for scalar in SCALARS}


def facts_of(program: ir.Program, functions: Sequence[Function]) -> dict[str, Any]:
    places = Places(functions)
    sites = [
        [
            check.site.failure.name,
            places.add(check.site.where),
            check.site.subject,
            check.site.axis,
            _flat(check.site.detail),
            "".join("u" if value.type is u64 else "i" for value in check.reported),
        ]
        for check in program.checks()
    ]
    body = places.add(program.body.where)
    return {"sites": sites, "prints": [*map(_flat, program.prints)], "body": body, "places": places.rows}


def _flat(template: ir.Template) -> list[str]:
    return [template.pattern, *(type.name for type in template.types)]


def _template(flat: list[str]) -> ir.Template:
    return ir.Template(flat[0], tuple(_SCALARS[name] for name in flat[1:]))


class Legend:
    def __init__(self, facts: dict[str, Any], functions: Sequence[Function], geometry: ir.Geometry) -> None:
        self.sites, self.geometry = facts["sites"], geometry
        self.places = Places(functions, facts["places"])
        self.prints = [*map(_template, facts["prints"])]
        self.where = self.places[facts["body"]]
        self.name = self.where.function

    def site(self, number: int, words: Sequence[int]) -> tuple[ir.Site, list[int]]:
        """A check's site, and the values that it reported in these words."""
        failure, place, subject, axis, detail, signs = self.sites[number]
        values = [u64.wrap(word) if sign == "u" else word for sign, word in zip(signs, words, strict=False)]
        return ir.Site(ir.Failure[failure], self.places[place], subject, axis, _template(detail)), values
