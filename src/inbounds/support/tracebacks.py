"""Removes our own frames from the traceback of an error in a user's kernel or launch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from inbounds.support.errors import CompileError, Fault, LaunchError
from inbounds.support.settings import settings

P = ParamSpec("P")
T = TypeVar("T")

# The messages of these errors say all that is wrong, and where. Any other error may be a bug of ours.
USER_ERRORS = CompileError, Fault, LaunchError
_INTERNAL = tuple(
    f"inbounds.{package}."
    for package in ("support", "ir", "language", "frontend", "checks", "codegen", "runtime")
)


def hide_internal_frames(error: BaseException) -> None:
    """Drops the frames of the compiler and the runtime, and the exceptions that they were handling.

    Follow it with a bare `raise`, which adds no frame. Unlike a decorator, that costs a launch nothing.
    """
    if settings.full_traceback:
        return
    kept, entry = [], error.__traceback__
    while entry:
        if not _is_internal(entry):
            kept.append(entry)
        entry = entry.tb_next
    for outer in reversed(kept):
        outer.tb_next, entry = entry, outer
    error.__traceback__ = entry
    # A traceback starts at the frame that caught its exception.
    while (handled := error.__context__) and handled.__traceback__ and _is_internal(handled.__traceback__):
        error.__context__ = handled.__context__


def without_internal_frames(function: Callable[P, T]) -> Callable[P, T]:
    """Applies `hide_internal_frames` to the errors of a public function that is not on a hot path."""

    @functools.wraps(function)
    def entry_point(*args: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*args, **keywords)
        except USER_ERRORS as error:
            hide_internal_frames(error)
            raise

    return entry_point


def _is_internal(entry: TracebackType) -> bool:
    frame = entry.tb_frame
    module = str(frame.f_globals.get("__name__"))
    if module == "contextlib" and entry.tb_next:  # The wrapper of a decorator counts as what it wraps.
        return _is_internal(entry.tb_next)
    return module.startswith(_INTERNAL) or frame.f_code.co_filename.startswith("<inbounds")
