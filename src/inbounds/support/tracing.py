"""Spans: named and timed intervals of work. A span costs one test when nothing is listening."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from inbounds.support.errors import SettingError
from inbounds.support.settings import settings


class DeviceTime(NamedTuple):
    """When a span's work ran on a device."""

    track: str  # the GPU and its stream
    start: float  # on the host's clock
    seconds: float


# The span list of each open profile. A span is appended to all of them when it ends. The keys are the lists'
# ids, so that a thread can add or remove its own list in one step.
listeners: dict[int, list[Span]] = {}

_open: contextvars.ContextVar[Span | None] = contextvars.ContextVar("span", default=None)
_NOTHING = contextlib.nullcontext()


class Span:
    """One timed interval. `path` has the names of the enclosing spans, then its own."""

    def __init__(self, name: str, kind: str) -> None:
        parent = _open.get()
        while parent and parent.has_ended:  # a task can outlive the span that it was started in
            parent = parent.parent
        self.parent: Span | None = parent
        self.has_ended: bool = False
        self.path: tuple[str, ...] = (*parent.path, name) if parent else (name,)
        self.kind, self.thread = kind, threading.get_native_id()
        self.start = self.seconds = 0.0
        self.family: list[Span] = parent.family if parent else []  # what INBOUNDS_TRACE has yet to print
        self.on_device: Callable[[], DeviceTime] | None = None  # Calling it waits for the device's work.
        self.ranges = _nvtx() if settings.nvtx else None

    def __enter__(self) -> Span:
        if settings.trace:
            self.family.append(self)
        if self.ranges:
            self.ranges.push_range(self.path[-1], domain="inbounds")
        _open.set(self)
        self.start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self.start
        self.has_ended = True
        _open.set(self.parent)
        if self.ranges:
            self.ranges.pop_range(domain="inbounds")
        for spans in listeners.copy().values():
            spans.append(self)
        if not self.parent and self.family:
            _print(self.family)
            self.family.clear()


@functools.cache
def _nvtx() -> Any:
    try:
        import nvtx
    except ImportError:
        raise SettingError("INBOUNDS_NVTX needs the package `nvtx`; run `pip install nvtx`") from None
    return nvtx


def device_seconds(spans: list[Span]) -> dict[Span, float]:
    """For each span that queued GPU work, itself or through those inside it, how long that work took."""
    totals: dict[Span, float] = {}
    for inner in spans:
        if inner.on_device:
            seconds, outer = inner.on_device().seconds, inner
            while True:
                totals[outer] = totals.get(outer, 0.0) + seconds
                if not outer.parent:
                    break
                outer = outer.parent
    return totals


def _print(spans: list[Span]) -> None:
    on_gpu, lines = device_seconds(spans), []
    for each in spans:
        gpu = f", {on_gpu[each] * 1e3:.3f} ms on the GPU" if each in on_gpu else ""
        indent = "  " * (len(each.path) - 1)
        lines.append(f"inbounds: {indent}{each.path[-1]}: {each.seconds * 1e3:.3f} ms{gpu}\n")
    sys.stderr.write("".join(lines))


def is_timing() -> bool:
    return bool(listeners or settings.trace)


def is_listening() -> bool:
    return bool(listeners or settings.trace or settings.nvtx)


def timed(kind: str, name: str) -> contextlib.AbstractContextManager[Span | None]:
    """A span of the given kind for a `with` block, or a context that does nothing if nothing is listening."""
    return Span(name, kind) if listeners or settings.trace or settings.nvtx else _NOTHING


def span(name: str) -> contextlib.AbstractContextManager[object]:
    """Names the work of a `with` block for `ib.profile`, INBOUNDS_TRACE and INBOUNDS_NVTX."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a span is a string, not a `{type(name).__name__}`")
    return Span(name, "span") if listeners or settings.trace or settings.nvtx else _NOTHING
