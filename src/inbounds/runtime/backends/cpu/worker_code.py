"""The worker pool's native functions, which are loaded once for the process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import NamedTuple

from inbounds.codegen.cpu import pool
from inbounds.runtime.cache import native_code

_WORD = ctypes.c_int64


class WorkerCode(NamedTuple):
    """The functions of `codegen/cpu/pool.py`. Only `serve` releases the GIL when it is called."""

    launch: Callable[[int], int]
    interrupt: Callable[[int, int], None]
    serve: Callable[[int, int], None]
    on_signal: int


_loaded: list[WorkerCode] = []


def load() -> WorkerCode:
    """Returns the code. Racing threads all get one copy, as a handler knows only its copy's launches."""
    if not _loaded:
        launch, interrupt, serve, on_signal, key = native_code.load(
            pool.source(), *WorkerCode._fields, "activation_key"
        )
        if ctypes.pythonapi.PyThread_tss_create(ctypes.c_void_p(key)):
            raise MemoryError("there is no key left for thread-local storage")
        code = WorkerCode(
            native_code.Method("launch", launch, native_code.ONE_ARGUMENT).bind(None),
            ctypes.PYFUNCTYPE(None, _WORD, _WORD)(interrupt),
            ctypes.CFUNCTYPE(None, _WORD, _WORD)(serve),
            on_signal,
        )
        _loaded.append(code)
    return _loaded[0]
