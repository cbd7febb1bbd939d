"""The CPU's end of the launch fast path."""

from __future__ import annotations

from inbounds.runtime.backends.cpu.kernel import CpuKernel
from inbounds.runtime.device import faults, scope
from inbounds.runtime.device.fast_path_writer import FastPathSource, FastPathWriter


class CpuFastPathWriter(FastPathWriter):
    def write_launch(
        self,
        source: FastPathSource,
        kernel: CpuKernel,
        words: list[str],
        axes: list[str],
        mark_written: list[str],
    ) -> None:
        """Adds lines that do what `CpuKernel.launch` does."""
        blocks, words = ("(1, 1, 1)", words + axes) if kernel.is_forall else ("domain", words)
        explain, site_table = source.bind(faults.explain), source.bind(kernel.site_table)
        source.exit_if(f"{source.bind(scope.current)}().graph")
        source.lines += [
            *mark_written,
            f"record = {source.bind(kernel.run)}({' * '.join(axes)}, {blocks}, [{', '.join(words)}])",
            f"if record: raise {explain}({site_table}, domain, 'cpu', '', record)",
        ]
