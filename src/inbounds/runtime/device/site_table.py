"""The table of a kernel's fault sites and print statements, as plain data that is cached with its code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from inbounds.ir import nodes as ir
from inbounds.ir.types import SCALARS, u64
from inbounds.language.function import Function
from inbounds.runtime.cache.locations import LocationTable

_SCALARS = {scalar.name: scalar for scalar in SCALARS}


def serialise_sites(program: ir.Program, functions: Sequence[Function]) -> dict[str, Any]:
    """Returns the JSON data of a `SiteTable`. `functions` are those that the kernel inlined."""
    locations = LocationTable(functions)
    sites = [
        [
            check.site.failure.name,
            locations.add(check.site.where),
            check.site.subject,
            check.site.axis,
            _serialise_template(check.site.detail),
            "".join("u" if value.type is u64 else "i" for value in check.reported),
        ]
        for check in program.checks()
    ]
    body = locations.add(program.body.where)
    return {
        "sites": sites,
        "prints": [*map(_serialise_template, program.prints)],
        "body": body,
        "locations": locations.rows,
    }


def _serialise_template(template: ir.Template) -> list[str]:
    return [template.pattern, *(type.name for type in template.types)]


def _parse_template(items: list[str]) -> ir.Template:
    return ir.Template(items[0], tuple(_SCALARS[name] for name in items[1:]))


class SiteTable:
    """What the site numbers in a kernel's fault records and print log stand for."""

    def __init__(self, data: dict[str, Any], functions: Sequence[Function], geometry: ir.Geometry) -> None:
        self.sites, self.geometry = data["sites"], geometry
        self.locations = LocationTable(functions, data["locations"])
        self.prints = [*map(_parse_template, data["prints"])]
        self.where = self.locations[data["body"]]
        self.name = self.where.function

    def site(self, number: int, words: Sequence[int]) -> tuple[ir.Site, list[int]]:
        """Returns a check's site, and the values that the check reported in `words`."""
        failure, place, subject, axis, detail, signs = self.sites[number]
        values = [u64.wrap(word) if sign == "u" else word for sign, word in zip(signs, words, strict=False)]
        return ir.Site(
            ir.Failure[failure], self.locations[place], subject, axis, _parse_template(detail)
        ), values
