"""The part of a loaded kernel that every GPU has: its grid and words, and the explanation of its faults."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import CodeType
from typing import Any

from inbounds.codegen.fault_record import FaultRecord
from inbounds.codegen.gpu import coarsening
from inbounds.ir import nodes as ir
from inbounds.runtime.backends.gpu import host_floats
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device import faults
from inbounds.runtime.device.fast_path_writer import FastPathSource
from inbounds.runtime.device.interface import Device, LoadedKernel
from inbounds.runtime.device.site_table import SiteTable
from inbounds.support.errors import Fault

reciprocals = functools.lru_cache(maxsize=1024)(coarsening.reciprocals)


class GpuKernel(LoadedKernel):
    """A kernel that takes the program's parameters, a `forall`'s reciprocals, and the host's floats."""

    def __init__(
        self,
        device: Device,
        summary: KernelSummary,
        site_table: SiteTable,
        indices_per_block: int,
        floats: Sequence[Sequence[str]],
    ) -> None:
        self.device, self.site_table, geometry = device, site_table, site_table.geometry
        self.indices_per_block, self.argument_words = indices_per_block, summary.words
        axes, divisors = (geometry.rank, geometry.rank - 1) if isinstance(geometry, ir.Forall) else (3, 0)
        self.word_formats = [*summary.formats, *"Q" * divisors, *(format for format, _ in floats)]
        expressions = [expression for _, expression in floats]
        self.floats = host_floats.evaluator(expressions, summary.words, axes) if floats else None

    def grid_and_words(self, domain: Sequence[int], words: list[Any]) -> tuple[Sequence[int], list[Any]]:
        """Returns the grid in blocks, and a value for each of `word_formats`."""
        geometry, blocks = self.site_table.geometry, domain
        extra: list[Any] = []
        if isinstance(geometry, ir.Forall):
            extra = [*domain, *(reciprocals(domain) if geometry.small else [0] * (len(domain) - 1))]
            blocks = (-(-math.prod(domain) // self.indices_per_block), 1, 1)
        if self.floats:
            extra += self.floats(*words[: self.argument_words], *domain)
        return blocks, words + extra

    def write_grid_and_words(self, source: FastPathSource, words: list[str], axes: list[str]) -> list[str]:
        """Returns a fast path's expressions for the results of `grid_and_words`."""
        geometry = self.site_table.geometry
        floats = [f"*{source.bind(self.floats)}({', '.join([*words, *axes])})"] if self.floats else []
        if not isinstance(geometry, ir.Forall):
            return [*axes, *words, *floats]
        size, divisors = self.indices_per_block, ["0"] * (geometry.rank - 1)
        if divisors and geometry.small:
            divisors = source.unpack(f"{source.bind(reciprocals)}(domain)", len(divisors))
        return [f"({' * '.join(axes)} + {size - 1}) // {size}", "1", "1", *words, *axes, *divisors, *floats]

    def explain(
        self,
        record: FaultRecord,
        number: int,
        domain: Sequence[int],
        caller: CodeType,
        instruction: int,
        replayed: bool,
    ) -> Fault:
        """Returns the exception for a fault of the launch that has this number."""
        if isinstance(self.site_table.geometry, ir.Forall):
            record = record._replace(block=record.block * self.indices_per_block + record.thread)
        origin = faults.describe_origin(
            f"launch {number}", self.site_table.name, caller, instruction, replayed
        )
        return faults.explain(self.site_table, domain, self.device.name, origin, record)
