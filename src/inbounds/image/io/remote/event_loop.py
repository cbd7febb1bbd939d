"""The thread on which a process makes all its requests, and the connections that it keeps open."""

import asyncio
import atexit
import ctypes
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

import inbounds as ib

T = TypeVar("T")
_CLOSE_SECONDS = 1


class Network:
    """An event loop, with what belongs to it. A forked child gets a new one."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.sessions: dict[str, tuple[Any, dict[str, Any]]] = {}
        """aiohttp's session for each set of options, with the arguments that they give each request."""
        self.file_systems: set[Any] = set()
        """The file systems that hold connections on fsspec's own loop."""
        self.locks = weakref.WeakKeyDictionary[Any, threading.Lock]()
        """A lock for each of the other file systems."""
        threading.Thread(target=self.loop.run_forever, name="inbounds-remote", daemon=True).start()


_network: Network | None = None
_starting = threading.Lock()


def network() -> Network:
    global _network
    with _starting:
        _network = _network or Network()
        return _network


def _abandon_after_fork() -> None:
    """Never free the parent's connections: closing them here would take them out of the parent's selector."""
    global _network, _starting
    if _network:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_network))
    _network, _starting = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_after_fork)


@atexit.register
def _close_sessions() -> None:
    if _network and (sessions := list(_network.sessions.values())):
        start(gather(asyncio.wait_for(each.close(), _CLOSE_SECONDS) for each, _ in sessions)).exception()


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine from any other thread. Cancelling the future stops it."""
    return asyncio.run_coroutine_threadsafe(work, network().loop)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine from any other thread. An interrupt stops it."""
    future = start(work)
    try:
        with ib.span("fetch"):
            return future.result()
    finally:
        future.cancel()


async def gather(works: Iterable[Awaitable[T]]) -> list[T]:
    """Await several things at once. The first error is raised when the others have been stopped."""
    tasks = list(map(asyncio.ensure_future, works))
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function on a new thread.

    A pool would not do: an archive's call waits for calls on the file that holds it, and a call that hangs
    must not keep the process from ending.
    """
    future = Future[T]()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=call, name="inbounds-remote-call", daemon=True).start()
    return await asyncio.wrap_future(future)
