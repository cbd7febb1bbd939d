"""Lazy operations: descriptions of work, which runs when one is waited for or recorded."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar, overload

from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.runtime.device import scope, streams
from inbounds.runtime.device.streams import Stream
from inbounds.support.errors import LaunchError

T = TypeVar("T")
U = TypeVar("U")


class _Running(threading.local):
    depth = 0


_this_thread = _Running()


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
            raise TypeError(f"`then` takes a function, not a `{_kind(function)}`{fix}")
        return Op(function, self)

    def shared(self) -> Op[T]:
        """An op that runs this one at most once, and gives every user the same value or error.

        The first use waits for the work, since a kernel's fault is not known sooner.
        """
        return Op(_Once(self))

    def sync(self, stream: Stream | None = None) -> T:
        """Runs the work, waits for it, and gives its value or raises its fault."""
        if stream is not None and not isinstance(stream, Stream):
            raise TypeError(f"`sync` takes an `ib.Stream`, not a `{_kind(stream)}`")
        _refuse_to_run()
        if stream is None:
            return _collect(*self._complete(None))
        with stream:
            return _collect(*self._complete(None))

    def __await__(self) -> Generator[Any, None, T]:
        """Compiling, CPU kernels and waiting all block, so they happen in another thread."""
        import asyncio  # which takes longer to import than this package needs otherwise

        def complete(lent: Any) -> tuple[T, set[Queue]]:
            try:
                return self._complete(lent)
            except StopIteration as error:  # a future cannot hold one, and would never finish
                raise RuntimeError("a function given to `then` raised StopIteration") from error

        _refuse_to_run()
        # A fault is collected here, so that a cancelled task leaves it on its stream.
        return _collect(*(yield from asyncio.to_thread(complete, streams.lend()).__await__()))

    def _complete(self, lent: Any) -> tuple[T, set[Queue]]:
        used: set[Queue] = set()
        token = scope.variable.set(scope.Scope(scope.current().streams, None, used, lent))
        try:
            value = self._submit()
        finally:
            scope.variable.reset(token)
        for queue in used:
            queue.wait()
        return value, used

    def _submit(self) -> T:
        """A chain may be longer than Python's stack is deep."""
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


def _kind(given: object) -> str:
    return "Op" if isinstance(given, Op) else type(given).__name__


def _collect(value: T, used: set[Queue]) -> T:
    for queue in used:
        queue.collect()
    return value


def _refuse_to_run() -> None:
    scope.refuse_in_graph("wait for an op", "use `graph.record(op)`, and run `graph.launch()` afterwards")
    refuse_nesting()


def refuse_nesting() -> None:
    """A task that a `then` function starts inherits the op's scope, but runs outside the op."""
    if _this_thread.depth and scope.current().used is not None:
        raise LaunchError(
            "an op cannot be run from inside another; return it from the function given to `then`"
        )


class _Once:
    def __init__(self, op: Op[Any]) -> None:
        self.op, self.lock = op, threading.RLock()
        self.is_running = False
        self.outcome: tuple[Any, Exception | None] | None = None

    def __call__(self) -> Any:
        with self.lock:
            if self.is_running:
                raise LaunchError("a shared op cannot depend on itself")
            graph = scope.recording()
            if self.outcome is None and graph:  # nothing runs now, so it is done only for this graph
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
        return _collect(*self.op._complete(scope.current().lent))

    def _run(self, work: Callable[[], Any]) -> tuple[Any, Exception | None]:
        self.is_running = True
        try:
            return work(), None
        except Exception as error:
            return None, error
        finally:
            self.is_running = False


def value(result: T) -> Op[T]:
    """An op that does nothing, and gives `result`."""
    return Op(lambda: result)


def join(*ops: Op[Any]) -> Op[tuple[Any, ...]]:
    """An op that runs these in order, and gives the tuple of their values."""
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
