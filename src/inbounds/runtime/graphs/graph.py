"""`ib.graph`: recording launches and copies once, to replay them many times."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from typing import Any, TypeVar

from inbounds.runtime.device import ops, registry, scope
from inbounds.runtime.device.ops import Op
from inbounds.runtime.device.scope import Recording
from inbounds.runtime.device.streams import Stream
from inbounds.runtime.graphs.replay import Executables, Replay
from inbounds.runtime.launch.arguments import copy_containers
from inbounds.runtime.launch.execution import Call
from inbounds.runtime.launch.kernel import origin_of
from inbounds.support.errors import CaptureError, LaunchError

T = TypeVar("T")


class Graph:
    """A list of launches and copies on one device. It keeps their arrays and their code alive."""

    def __init__(self, device: object) -> None:
        self._device = registry.resolve(device)
        self.device = self._device.name
        self._recording: Recording | None = None
        self._replay: Replay | None = None
        self._exit = contextlib.ExitStack()
        self._lock = threading.RLock()  # A signal handler may start a replay during a replay.
        # A kernel reports faults to its stream, so each stream that replays the graph has its own copy.
        self._executables: Executables = weakref.WeakKeyDictionary()

    def __enter__(self) -> Graph:
        scope.refuse_in_graph("record another graph")
        if self._recording:
            raise CaptureError("a graph is recorded only once; make another with `ib.graph`")
        self._recording = Recording(self._device)
        self._exit.enter_context(scope.override(graph=self._recording, op_queues=None))
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        assert self._recording
        self._exit.close()
        steps = self._recording.close()
        if failure is None:
            self._replay = Replay(self._device, steps)

    def record(self, op: Op[T]) -> T:
        """Adds an op's work to the graph, and returns its value. Its `then` functions are called only now."""
        if not isinstance(op, Op):
            raise TypeError(
                f"`record` takes an op, such as `k.forall(n).op(...)`, not a `{type(op).__name__}`"
            )
        if not self._recording or scope.recording() is not self._recording:
            raise CaptureError(
                "`record` works only inside the graph's `with` block, in the thread that entered it"
            )
        ops.refuse_nesting()
        with scope.override(op_queues=set()):
            return op._submit()

    def launch(self) -> Op[None]:
        """Returns an op that replays the graph. Each run of the op has the updates made by then."""
        self._finished()
        return _ReplayOp(self) if self._device.features.graphs else Op(self._run)

    @property
    def launches(self) -> list[RecordedLaunch]:
        """The kernel launches, in order."""
        steps = self._finished().steps
        return [
            RecordedLaunch(self, position) for position, step in enumerate(steps) if isinstance(step, Call)
        ]

    def _finished(self) -> Replay:
        if self._replay:
            return self._replay
        if self._recording and not self._recording.is_open:
            raise CaptureError("this graph cannot be used, as an exception ended its recording")
        raise CaptureError("a graph can be used only after its `with` block")

    def _run(self) -> None:
        scope.refuse_in_graph("replay a graph", "record its launches again")
        if self._device.features.host_memory:
            return self._finished().run_on_host()
        with self._lock:
            self._finished().enqueue(self._executables)

    def __repr__(self) -> str:
        size = f" of {len(self._replay.steps)} steps" if self._replay else ""
        return f"<ib.graph{size} on {self.device}>"


class _ReplayOp(Op[None]):
    """A replay whose `sync` tries a fast path, because the GPU is idle from one wait to the next replay."""

    __slots__ = ("_graph",)

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph._run)
        self._graph = graph

    def sync(self, stream: Stream | None = None) -> None:
        if isinstance(stream, Stream):
            with stream:
                return self.sync()
        graph = self._graph
        with graph._lock:
            queue = graph._finished().enqueue_again(graph._executables) if stream is None else None
        return queue.synchronize() if queue else super().sync(stream)


class RecordedLaunch:
    """One launch of a graph."""

    def __init__(self, graph: Graph, position: int) -> None:
        self._graph, self._position = graph, position
        self.name: str = graph._finished().steps[position].name

    def update(self, /, *args: Any, **keywords: Any) -> None:
        """Gives later replays other arguments: all of them as in a launch, or some of them by keyword alone.

        They are tested as a launch's arguments are. If they are refused, the graph stays as it was.
        """
        graph, origin = self._graph, origin_of(sys._getframe(1))
        with graph._lock:
            steps = list(graph._finished().steps)
            launch, values = steps[self._position].launch, steps[self._position].values
            kernel = launch._kernel
            if args:
                values = kernel._bind(args, keywords)
            elif unknown := keywords.keys() - kernel._names:
                raise LaunchError(
                    f"`{self.name}({', '.join(kernel._names)})` has no argument `{min(unknown)}`"
                )
            else:
                values = tuple(
                    keywords.get(name, old) for name, old in zip(kernel._names, values, strict=True)
                )
            values = copy_containers(values)
            with scope.override(graph=(recording := Recording(graph._device))):
                recording.add(launch._prepare(kernel._snapshot(values), values, origin)[0])
            (steps[self._position],) = recording.close()
            graph._replay = Replay(graph._device, steps)

    def __repr__(self) -> str:
        return f"<launch of `{self.name}` in a graph>"


def graph(device: object = "cuda") -> Graph:
    """Returns a graph. `with ib.graph(device) as g:` records launches and copies instead of running them."""
    return Graph(device)
