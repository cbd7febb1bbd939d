"""Timing each candidate without leaving a trace.

A candidate is recorded as a graph is. That compiles it, tests its launches and shows what they write, all
before anything runs. Its replays are then timed, each from the same contents of memory.
"""

from __future__ import annotations

import functools
import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.timing import Stamp
from inbounds.runtime.device import scope, streams
from inbounds.runtime.device.ops import Op
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.device.registry import Device
from inbounds.runtime.graphs.replay import Replay
from inbounds.runtime.memory import arrays
from inbounds.runtime.memory.buffers import Buffer
from inbounds.runtime.tuning.backup import Backup
from inbounds.runtime.tuning.keys import buffers_in
from inbounds.support.errors import CaptureError, CompileError, DeviceError, Error, Fault, LaunchError
from inbounds.support.tracing import span

Choice = dict[str, Any]

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 3, 30, 0.03
# Clearing this much empties a GPU's cache, and takes long enough for the host to queue the replay meanwhile.
_FLUSH_BYTES = 256 << 20


class Trial(NamedTuple):
    """The keywords of a candidate, and its least time; or an infinite time, and why it could not run."""

    choice: Choice
    seconds: float
    error: Error | None = None


def run(name: str, call: functools.partial[Any], candidates: Sequence[Choice]) -> list[Trial]:
    given = list(buffers_in((call.args, call.keywords)))
    if not given:
        raise LaunchError(f"`{name}` cannot be tuned without an array among its arguments")
    device = next((buffer.device for buffer in given if buffer.device), None)
    _refuse_capture(name, device)
    with scope.changed(used=None), span(f"tune {name}"):
        if device:  # An earlier launch's fault is the caller's, and no candidate's.
            Ordering(device, [buffer.queue for buffer in given]).queue.synchronize()
        # What other libraries do in the function is not recorded, so any of its arguments may change.
        arguments, found = Backup(given), []
        for choice in candidates:
            with arguments:
                found.append(_try(call, choice, device))
    return found


def fastest(name: str, trials: Sequence[Trial]) -> int:
    """The position of the best. A fault is a bug in a kernel, so it is not passed over in silence."""
    position = min(range(len(trials)), key=lambda at: trials[at].seconds)
    if error := trials[position].error:
        error.add_note(f"No candidate of `{name}` could run; this error is from {trials[position].choice}.")
        raise error
    for trial in trials:
        if isinstance(trial.error, Fault):
            message = f"`{name}` faulted with {trial.choice}, which was left out: {trial.error}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)
    return position


def _refuse_capture(name: str, device: Device) -> None:
    if scope.recording() or (
        device and any(queue.is_capturing() for queue in streams.library_queues(device))
    ):
        raise CaptureError(
            f"`{name}` has not been tuned for such arguments, and cannot be while a graph is being recorded "
            f"or another function tuned; call `{name}.tune(...)` with them first"
        )


def _try(call: Callable[..., Any], choice: Choice, device: Device) -> Trial:
    try:
        return Trial(dict(choice), _least_time(_record(call, choice, device)))
    except (CompileError, LaunchError, DeviceError, Fault) as error:
        return Trial(dict(choice), math.inf, error)


def _record(call: Callable[..., Any], choice: Choice, device: Device) -> Replay:
    recording = scope.Recording(device, allocates=True)
    try:
        with scope.changed(graph=recording):
            if isinstance(result := call(**choice), Op):  # Its work is still to be launched.
                with scope.changed(used=set()):
                    result._submit()
    except CaptureError as error:
        error.add_note("While a function is tuned, its launches are recorded as a graph's are.")
        raise
    finally:
        steps = recording.close()
    return Replay(device, steps, is_undone=True)


def _least_time(replay: Replay) -> float:
    uses = [use for step in replay.running for use in step.uses]
    clock = _gpu_clock(replay, replay.gpu, [b for b, _ in uses]) if replay.gpu else _cpu_clock(replay)
    written, times = Backup(buffer for buffer, is_written in uses if is_written), list[float]()
    while len(times) < _LEAST_RUNS or (len(times) < _MOST_RUNS and sum(times[1:]) < _SECONDS):
        with written:
            times.append(clock())
    return min(times)


def _cpu_clock(replay: Replay) -> Callable[[], float]:
    def clock() -> float:
        start = time.perf_counter()
        replay.on_cpu()
        return time.perf_counter() - start

    return clock


def _gpu_clock(replay: Replay, gpu: Gpu, buffers: Sequence[Buffer]) -> Callable[[], float]:
    queue, executables = Ordering(gpu, [buffer.queue for buffer in buffers]).queue, dict[Any, Any]()
    flush = arrays.on_queue(queue, _FLUSH_BYTES, "uint8")

    def clock() -> float:
        gpu.call("cuMemsetD8Async", flush._address, 0, flush.nbytes, queue.handle)
        start = Stamp(queue)
        with scope.changed(streams=(queue,)):
            replay.on_gpu(executables)
        end = Stamp(queue)
        queue.synchronize()
        return end.since(start)

    return clock
