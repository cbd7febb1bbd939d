"""Collecting spans, and showing them as a table or a timeline."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from inbounds.support import tracing
from inbounds.support.settings import announce_change
from inbounds.support.tracing import Span


class ProfileRow(NamedTuple):
    """All the spans with one path. `gpu_seconds` is None if they queued nothing on a GPU."""

    path: tuple[str, ...]
    kind: str  # "compile", "launch", "copy" or "span"
    calls: int
    seconds: float
    gpu_seconds: float | None

    @property
    def name(self) -> str:
        return self.path[-1]


class Profile:
    """The spans that ended, in any thread, during a `with` block. Reading it waits for their GPU work."""

    def __init__(self) -> None:
        self._spans: list[Span] = []

    def __enter__(self) -> Profile:
        tracing.listeners[id(self._spans)] = self._spans
        announce_change()
        return self

    def __exit__(self, *_: object) -> None:
        tracing.listeners.pop(id(self._spans), None)

    @property
    def rows(self) -> list[ProfileRow]:
        """One row for each path, in order of first start. A row is followed by the rows nested in it."""
        spans = sorted(self._spans, key=lambda span: span.start)
        on_gpu = tracing.device_seconds(spans)
        groups: dict[tuple[str, ...], list[Span]] = {}
        for span in spans:
            groups.setdefault(span.path, []).append(span)
        rank = {path: position for position, path in enumerate(groups)}
        rows = []
        for path in sorted(groups, key=lambda path: [rank.get(path[: n + 1], -1) for n in range(len(path))]):
            group = groups[path]
            gpu = [on_gpu[span] for span in group if span in on_gpu]
            seconds = sum(span.seconds for span in group)
            rows.append(ProfileRow(path, group[0].kind, len(group), seconds, sum(gpu) if gpu else None))
        return rows

    def __str__(self) -> str:
        cells = [("", "calls", "host ms", "GPU ms")]
        for row in self.rows:
            gpu = "" if row.gpu_seconds is None else f"{row.gpu_seconds * 1e3:.3f}"
            name = "  " * (len(row.path) - 1) + row.name
            cells.append((name, str(row.calls), f"{row.seconds * 1e3:.3f}", gpu))
        width = max(len(name) for name, *_ in cells)
        return "\n".join(f"{a:{width}} {b:>7} {c:>11} {d:>11}".rstrip() for a, b, c, d in cells)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline in the JSON trace format, which https://ui.perfetto.dev opens."""
        origin = min((span.start for span in self._spans), default=0.0)
        events: list[dict[str, Any]] = []
        tracks: dict[str, int] = {}

        def add(span: Span, track: str, start: float, seconds: float) -> None:
            place = {"pid": os.getpid(), "tid": tracks.get(track, len(tracks) + 1)}
            if track not in tracks:
                tracks[track] = place["tid"]
                events.append({"ph": "M", "name": "thread_name", "args": {"name": track}, **place})
            times = {"ts": (start - origin) * 1e6, "dur": seconds * 1e6}
            events.append({"ph": "X", "name": span.path[-1], "cat": span.kind, **times, **place})

        for span in sorted(self._spans, key=lambda span: span.start):
            add(span, f"thread {span.thread}", span.start, span.seconds)
            if span.on_device:
                add(span, *span.on_device())
        Path(path).write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))


def profile() -> Profile:
    """`with ib.profile() as p:` times every compile phase, launch, copy and span in the block."""
    return Profile()
