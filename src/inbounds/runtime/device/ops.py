"""Lazy operations (`ib.Op`): descriptions of work that runs when it is waited for or recorded."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator, Hashable
from typing import Any, Generic, TypeVar, overload

from inbounds.runtime.device import registry, scope
from inbounds.runtime.device.interface import Queue
from inbounds.runtime.device.streams import Stream
from inbounds.support.errors import LaunchError
from inbounds.support.tracebacks import without_internal_frames

T = TypeVar("T")
U = TypeVar("U")


class _OpNesting(threading.local):
    depth = 0


_this_thread = _OpNesting()


class Op(Generic[T]):
    """Work that has not run. Make one with `.op(...)` of a launch, `ib.copy.op`, `ib.value` or `ib.join`.

    It runs again each time that it is used, unless it is `shared()`.
    """

    __slots__ = ("_after", "_work")

    def __init__(self, work: Callable[..., Any], after: Op[Any] | None = None) -> None:
        self._work, self._after = work, after

    @overload
    def then(self, function: Callable[[T], Op[U]]) -> Op[U]: ...
    @overload
    def then(self, function: Callable[[T], U]) -> Op[U]: ...
    def then(self, function: Callable[[T], Any]) -> Op[Any]:
        """Calls `function` with this op's value once its work is queued. An op that it returns runs next."""
        if not callable(function):
            fix = "; write `.then(lambda _: op)`" if isinstance(function, Op) else ""
            raise TypeError(f"`then` takes a function, not a `{_type_name(function)}`{fix}")
        return Op(function, self)

    def shared(self) -> Op[T]:
        """Returns an op that runs this one at most once, and gives every user the same value or error.

        The first use waits for the work, since a kernel's fault is not known sooner.
        """
        return Op(_SharedWork(self))

    @without_internal_frames
    def sync(self, stream: Stream | None = None) -> T:
        """Runs the work, waits for it, and returns its value or raises its fault."""
        if stream is not None and not isinstance(stream, Stream):
            raise TypeError(f"`sync` takes an `ib.Stream`, not a `{_type_name(stream)}`")
        _refuse_to_run()
        if stream is None:
            return _collect(*self._complete(None))
        with stream:
            return _collect(*self._complete(None))

    def __await__(self) -> Generator[Any, None, T]:
        """Runs the op in another thread, because compiling, CPU kernels and waiting all block."""
        import asyncio  # asyncio takes longer to import than the rest of this package.

        def complete(caller_streams: Any) -> tuple[T, set[Queue]]:
            try:
                return self._complete(caller_streams)
            except StopIteration as error:  # A future cannot hold this exception, and would never finish.
                raise RuntimeError("a function given to `then` raised StopIteration") from error

        _refuse_to_run()
        # A fault is collected here, so that a cancelled task leaves it on its stream.
        return _collect(*(yield from asyncio.to_thread(complete, _library_streams()).__await__()))

    def _complete(self, caller_streams: Any) -> tuple[T, set[Queue]]:
        """Runs the op and waits for it. Returns its value, and the queues that may have faults."""
        queues: set[Queue] = set()
        token = scope.variable.set(scope.WorkScope(scope.current().streams, None, queues, caller_streams))
        try:
            value = self._submit()
        finally:
            scope.variable.reset(token)
        for queue in queues:
            queue.wait()
        return value, queues

    def _submit(self) -> T:
        """Queues the work of the whole chain. It loops, as a chain may be longer than Python's stack."""
        pending: list[Op[Any] | Callable[[Any], Any]] = [self]
        value: Any = None
        _this_thread.depth += 1
        try:
            while pending:
                item = pending.pop()
                if not isinstance(item, Op):
                    if isinstance(value := item(value), Op):
                        pending.append(value)
                elif item._after:
                    pending += (item._work, item._after)
                else:
                    value = item._work()
        finally:
            _this_thread.depth -= 1
        result: T = value
        return result

    def __repr__(self) -> str:
        return "<ib.Op: run it with `.sync()` or `await`>"


def _library_streams() -> dict[Hashable, Any]:
    """Returns this thread's current streams in other libraries, for work that another thread does for it."""
    return {key: stream for each in registry.ACCELERATORS for key, stream in each.library_streams().items()}


def _type_name(given: object) -> str:
    return "Op" if isinstance(given, Op) else type(given).__name__


def _collect(value: T, queues: set[Queue]) -> T:
    for queue in queues:
        queue.collect_faults()
    return value


def _refuse_to_run() -> None:
    scope.refuse_in_graph("wait for an op", "use `graph.record(op)`, and run `graph.launch()` afterwards")
    refuse_nesting()


def refuse_nesting() -> None:
    """Refuses to run an op inside another.

    A task that a `then` function starts inherits the op's scope but runs outside the op, so it is allowed.
    """
    if _this_thread.depth and scope.current().op_queues is not None:
        raise LaunchError(
            "an op cannot be run from inside another; return it from the function given to `then`"
        )


class _SharedWork:
    """The work of a shared op, which runs once and remembers its value or error."""

    def __init__(self, op: Op[Any]) -> None:
        self.op, self.lock = op, threading.RLock()
        self.is_running = False
        self.outcome: tuple[Any, Exception | None] | None = None

    def __call__(self) -> Any:
        with self.lock:
            if self.is_running:
                raise LaunchError("a shared op cannot depend on itself")
            graph = scope.recording()
            if self.outcome is None and graph:  # Nothing runs now, so the result is only this graph's.
                if self not in graph.shared:
                    graph.shared[self] = self._run(self.op._submit)
                value, error = graph.shared[self]
            elif self.outcome is None:
                value, error = self.outcome = self._run(self._finish)
            else:
                value, error = self.outcome
        if error:
            raise error
        return value

    def _finish(self) -> Any:
        return _collect(*self.op._complete(scope.current().caller_streams))

    def _run(self, work: Callable[[], Any]) -> tuple[Any, Exception | None]:
        self.is_running = True
        try:
            return work(), None
        except Exception as error:
            return None, error
        finally:
            self.is_running = False


def value(result: T) -> Op[T]:
    """Returns an op that does no work, and whose value is `result`."""
    return Op(lambda: result)


def join(*ops: Op[Any]) -> Op[tuple[Any, ...]]:
    """Returns an op that runs these ops in order, and whose value is the tuple of their values."""
    for position, op in enumerate(ops):
        if not isinstance(op, Op):
            raise TypeError(
                f"`join` takes ops, but item {position} is a `{type(op).__name__}`; use `ib.value`"
            )

    def in_order(_: None) -> Op[tuple[Any, ...]]:
        values: list[Any] = []
        chain = value(None)
        for op in ops:
            chain = chain.then(functools.partial(lambda op, _: op, op)).then(values.append)
        return chain.then(lambda _: tuple(values))

    return value(None).then(in_order)
