"""Timing each candidate of `ib.autotune`, while leaving the arrays as they were.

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

from inbounds.runtime.backends import HOST
from inbounds.runtime.device import scope
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.interface import Device
from inbounds.runtime.device.ops import Op
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.graphs.replay import Replay
from inbounds.runtime.memory import arrays
from inbounds.runtime.tuning.backup import Backup
from inbounds.runtime.tuning.keys import buffers_in
from inbounds.support.errors import CaptureError, CompileError, DeviceError, Error, Fault, LaunchError
from inbounds.support.tracing import span

Choice = dict[str, Any]

_MIN_RUNS, _MAX_RUNS, _SECONDS = 3, 30, 0.03
# Clearing this much empties a GPU's cache, and takes long enough for the host to queue the replay meanwhile.
_FLUSH_BYTES = 256 << 20


class Trial(NamedTuple):
    """A candidate's keywords and best time. If it could not run, the time is infinite and `error` is why."""

    choice: Choice
    seconds: float
    error: Error | None = None


def run(name: str, call: functools.partial[Any], candidates: Sequence[Choice]) -> list[Trial]:
    given = list(buffers_in((call.args, call.keywords)))
    if not given:
        raise LaunchError(f"`{name}` cannot be tuned without an array among its arguments")
    device = next((buffer.device for buffer in given if buffer.device is not HOST), HOST)
    _refuse_capture(name, device)
    with scope.override(op_queues=None), span(f"tune {name}"):
        # An earlier launch's fault is the caller's, and no candidate's.
        Ordering(device, [buffer.queue for buffer in given]).queue.synchronize()
        # What other libraries do in the function is not recorded, so any of its arguments may change.
        arguments, found = Backup(given), []
        for choice in candidates:
            with arguments:
                found.append(_try(call, choice, device))
    return found


def fastest(name: str, trials: Sequence[Trial]) -> int:
    """Returns the position of the best trial. A fault is a bug in a kernel, so it causes a warning."""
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
    if scope.recording() or any(queue.is_capturing() for queue in device.library_queues()):
        raise CaptureError(
            f"`{name}` has not been tuned for such arguments, and cannot be while a graph is being recorded "
            f"or another function tuned; call `{name}.tune(...)` with them first"
        )


def _try(call: Callable[..., Any], choice: Choice, device: Device) -> Trial:
    try:
        return Trial(dict(choice), _best_time(_record(call, choice, device)))
    except (CompileError, LaunchError, DeviceError, Fault) as error:
        return Trial(dict(choice), math.inf, error)


def _record(call: Callable[..., Any], choice: Choice, device: Device) -> Replay:
    recording = scope.Recording(device, allows_allocation=True)
    try:
        with scope.override(graph=recording):
            if isinstance(result := call(**choice), Op):  # Its work is still to be launched.
                with scope.override(op_queues=set()):
                    result._submit()
    except CaptureError as error:
        error.add_note("While a function is tuned, its launches are recorded as a graph's are.")
        raise
    finally:
        steps = recording.close()
    return Replay(device, steps, undoes_writes=True)


def _best_time(replay: Replay) -> float:
    uses = [use for step in replay.running for use in step.uses]
    on_host = replay.device.features.host_memory
    clock = _host_clock(replay) if on_host else _queue_clock(replay, [buffer for buffer, _ in uses])
    written, times = Backup(buffer for buffer, is_written in uses if is_written), list[float]()
    while len(times) < _MIN_RUNS or (len(times) < _MAX_RUNS and sum(times[1:]) < _SECONDS):
        with written:
            times.append(clock())
    return min(times)


def _host_clock(replay: Replay) -> Callable[[], float]:
    def clock() -> float:
        start = time.perf_counter()
        replay.run_on_host()
        return time.perf_counter() - start

    return clock


def _queue_clock(replay: Replay, buffers: Sequence[Buffer]) -> Callable[[], float]:
    device, executables = replay.device, dict[Any, Any]()
    queue = Ordering(device, [buffer.queue for buffer in buffers]).queue
    flush = arrays.new_array(queue, _FLUSH_BYTES, "uint8")
    start, end = device.new_event(timing=True), device.new_event(timing=True)

    def clock() -> float:
        queue.clear(flush._address, flush.nbytes)
        start.record(queue)
        with scope.override(streams=(queue,)):
            replay.enqueue(executables)
        end.record(queue)
        queue.synchronize()
        return end.seconds_since(start)

    return clock
