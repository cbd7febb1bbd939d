"""The prover's share of a compile to PTX, and how its time grows with a kernel's size. It needs no GPU."""

import os

os.environ["INBOUNDS_CACHE"] = "0"

import gc
import runpy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import imagecodecs
import numpy as np
import suite
from measure import command_line, report

import inbounds as ib
from inbounds.checks import prover
from inbounds.image.codecs.jpeg2000 import launch_config
from inbounds.ir import nodes as ir

_HEAD = """
import inbounds as ib

@ib.kernel
def kernel(out, a, index, width):
    i, total = ib.global_id(), 0.0"""
_PIECE = """
    j{n} = index[min(i + {n}, len(index) - 1)]
    if 0 < j{n} < len(a) - 1:
        total += a[j{n} - 1] + a[j{n} + 1]
    for k in range(j{n}, j{n} + width):
        total += a[k] * a[index[k] % len(a)]
"""


def generated(pieces: int, folder: Path) -> Callable[[], object]:
    path = folder / f"pieces_{pieces}.py"
    path.write_text(_HEAD + "".join(_PIECE.format(n=n) for n in range(pieces)) + "    out[i] = total\n")
    kernel = runpy.run_path(str(path))["kernel"]
    return lambda: kernel.forall(9).ptx(_floats(9), _floats(9), np.zeros(9, np.int32), 3)


def _floats(*shape: int) -> Any:
    return np.zeros(shape, np.float32)


def compile_suite() -> None:
    integers = np.zeros(256, np.int32)
    for launch, args in (
        suite.add(_floats(9), _floats(9), _floats(9)),
        suite.gather(_floats(9), _floats(9), integers),
        suite.transpose(_floats(9, 9), _floats(9, 9)),
        suite.reduction(_floats(1), _floats(9)),
        suite.histogram(integers, np.zeros(9, np.uint8)),
        suite.stencil(_floats(9, 9), _floats(9, 9)),
        suite.csr(_floats(9), integers, integers, _floats(9), _floats(9)),
        suite.softmax(_floats(9, 4096), _floats(9, 4096)),
    ):
        launch.ptx(*args)


def codec_kernels() -> Callable[[], object]:
    """Records the launches of a decode, to compile those of its GPU kernels again."""
    launches, launch = [], type(suite.add_kernel.forall(1))
    call = launch.__call__

    def recording(self: Any, *args: Any) -> None:
        launches.append((self, args))
        call(self, *args)

    with (
        mock.patch.object(launch_config, "CPU_CONFIG", launch_config.GPU_CONFIG),
        mock.patch.object(launch, "__call__", recording),
    ):
        ib.image.decode(imagecodecs.htj2k_encode(np.zeros((70, 70, 3), np.uint8), reversible=True))
    grids = {self._kernel: (self, args) for self, args in launches if isinstance(self._geometry, ir.Grid)}
    fresh = [
        (ib.kernel(kernel.__wrapped__)[self._domain, self._geometry.block], args)
        for kernel, (self, args) in grids.items()
    ]
    return lambda: [launch.ptx(*args) for launch, args in fresh]


def measure(compile: Callable[[], object]) -> dict[str, Any]:
    analyse, spent, nodes = prover.analyse, [0.0], [0]

    def timed(program: ir.Program, *args: Any) -> Any:
        nodes[0] += sum(1 for _ in ir.walk(program.body.body))
        start = time.process_time()
        findings = analyse(program, *args)
        spent.append(time.process_time() - start)
        return findings

    gc.collect()
    gc.freeze()
    with mock.patch.object(prover, "analyse", timed):
        start = time.process_time()
        compile()
        total = time.process_time() - start
    return {
        "nodes": nodes[0],
        "compile ms": 1e3 * total,
        "analysis ms": 1e3 * sum(spent),
        "µs a node": 1e6 * sum(spent) / nodes[0],
        "share": sum(spent) / total,
    }


def main() -> None:
    options = command_line(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        generated(1, Path(folder))()  # starts LLVM
        jobs = {f"{pieces} pieces": generated(pieces, Path(folder)) for pieces in (4, 16, 64, 256)}
        jobs |= {"the suite": compile_suite, "the HTJ2K decoder's GPU kernels": codec_kernels()}
        report([{"kernels": name, **measure(job)} for name, job in jobs.items()], options.json)


if __name__ == "__main__":
    main()
