"""CUDA's end of the launch fast path: choosing the stream, and one native call to the driver."""

from __future__ import annotations

import sys
from typing import Any

from inbounds.runtime.backends.cuda import libraries
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.kernel import CudaKernel
from inbounds.runtime.backends.gpu.fast_path import write_acquisitions, write_queue
from inbounds.runtime.backends.gpu.queue import MIN_ENTRY_BYTES, launch_numbers
from inbounds.runtime.device.fast_path_writer import FastPathSource, FastPathWriter, NoFastPath


class CudaFastPathWriter(FastPathWriter):
    min_hold_bytes = MIN_ENTRY_BYTES

    def write_foreign_array(self, source: FastPathSource, device: Gpu, variable: str, value: Any) -> str:
        cupy = sys.modules.get("cupy")
        if not (cupy and type(value) is cupy.ndarray):
            raise NoFastPath
        pointer = source.let(f"{variable}.data")
        source.exit_if(f"{pointer}.device_id != {device.ordinal}")
        start, end = source.unpack(f"{source.bind(libraries.cupy_memory_bounds)}({pointer}.mem)", 2)
        source.holds.append(variable)
        source.libraries.add("cupy")
        return f"({pointer}.ptr, {variable}.shape, {variable}.strides, {start}, {end})"

    def write_launch(
        self,
        source: FastPathSource,
        kernel: CudaKernel,
        words: list[str],
        axes: list[str],
        mark_written: list[str],
    ) -> None:
        """Adds lines that do what `Ordering`, `CudaKernel.launch` and `CudaQueue.hold` do."""
        parameters = ", ".join([*kernel.write_grid_and_words(source, words, axes), "queue.address", "number"])
        _choose_queue(source, kernel.gpu)
        write_acquisitions(source)
        entry = ["number", source.bind(kernel), "domain", "caller.f_code", "caller.f_lasti", *source.holds]
        launch = source.bind(kernel.launcher(allows_capture=False))
        cost = "cost" if source.holds else MIN_ENTRY_BYTES
        source.lines += [
            f"caller = {source.bind(sys._getframe)}(2)",
            "try:",  # This takes half as long as `with`.
            "    queue.lock.acquire()",
            f"    number = {source.bind(next)}({source.bind(launch_numbers)})",
            f"    if queue.record[0] or {launch}(queue.handle, {parameters}):",
            "        return False",
            "    in_flight = queue.in_flight",
            f"    if not in_flight: {source.bind(queues.busy.add)}(queue)",
            f"    in_flight.append(({', '.join(entry)}))",
            f"    queue.bytes_to_checkpoint = left = queue.bytes_to_checkpoint - {cost}",
            "    if left < 0: queue.checkpoint()",
            "finally:",
            "    queue.lock.release()",
            *mark_written,
        ]


def _choose_queue(source: FastPathSource, gpu: Gpu) -> None:
    """Adds lines that set the variable `queue`."""
    if len(source.libraries) > 1:
        raise NoFastPath
    if "torch" in source.libraries:
        handle = f"{source.bind(libraries.torch_stream_getter())}({gpu.ordinal})"
        owner = f"{source.bind(libraries.torch_queues[gpu].get)}({handle})"
    elif source.libraries:
        owner = f"{source.bind(libraries.cupy_queue)}({source.bind(gpu)})"
    else:
        owner = None
    write_queue(source, gpu, owner)
    if source.libraries and source.allocations:  # A captured launch must not wait for other streams.
        source.exit_if("queue.is_capturing()")
