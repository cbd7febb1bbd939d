"""The `INBOUNDS_*` environment variables. None of them weakens safety."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from inbounds.support.errors import SettingError

_FLAGS = {
    **dict.fromkeys(("1", "true", "on", "yes"), True),
    **dict.fromkeys(("0", "false", "off", "no"), False),
}


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError("1, true, on, yes, 0, false, off or no")
    return _FLAGS[text.lower()]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError("a positive integer")
    return int(text)


POLICIES = ("release", "debug", "in_place")


def _policy(text: str) -> str:
    if text.lower() not in POLICIES:
        raise ValueError("release, debug or in_place")
    return text.lower()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_VARIABLES: dict[str, tuple[Callable[[str], Any], Any]] = {
    "audit": (_flag, False),
    "cache": (_flag, True),
    "cache_dir": (str, None),
    "cache_max_bytes": (_count, 1 << 30),
    "checks": (_policy, None),
    "cpu_threads": (_count, _cores()),
    "detect_races": (_flag, False),
    "dump": (str, None),
    "graph_replay": (_flag, True),
    "full_traceback": (_flag, False),
    "fuse": (_flag, True),
    "hoist": (_flag, True),
    "host_fallback": (_flag, False),
    "launch_checks": (_flag, True),
    "nvtx": (_flag, False),
    "optimize": (_flag, True),
    "interpret": (_flag, False),
    "pool_max_bytes": (_count, None),
    "require_cuda": (_flag, False),
    "reverse_threads": (_flag, False),
    "sync": (_flag, False),
    "trace": (_flag, False),
    "vulkan_validation": (_flag, False),
}

# Callbacks that run after each change of a setting, so that cached decisions can be dropped.
watchers: list[Callable[[], None]] = []


def announce_change() -> None:
    for watcher in watchers:
        watcher()


class Settings:
    """One attribute per variable: `cpu_threads` is `INBOUNDS_CPU_THREADS`.

    They are read at import. A bad value is raised by the first launch, or use of that setting, so that a
    program which imports the package can still report it in its own way.
    """

    __slots__ = ("_problems", *_VARIABLES)

    _problems: dict[str, str]
    audit: bool
    cache: bool
    cache_dir: str | None
    cache_max_bytes: int
    checks: str | None
    cpu_threads: int
    detect_races: bool
    dump: str | None
    graph_replay: bool
    full_traceback: bool
    fuse: bool
    hoist: bool
    host_fallback: bool
    launch_checks: bool
    nvtx: bool
    optimize: bool
    interpret: bool
    pool_max_bytes: int | None
    require_cuda: bool
    reverse_threads: bool
    sync: bool
    trace: bool
    vulkan_validation: bool

    def __init__(self, environment: Mapping[str, str]) -> None:
        object.__setattr__(self, "_problems", {})
        for name, (_, default) in _VARIABLES.items():
            variable = f"INBOUNDS_{name.upper()}"
            text = environment.get(variable, "").strip()
            try:
                object.__setattr__(self, name, _parse(name, text, variable) if text else default)
            except SettingError as error:
                self._problems[name] = str(error)

    def verify(self) -> None:
        """Raises SettingError if a variable has a value that it cannot take."""
        if self._problems:
            raise SettingError("\n".join(self._problems.values()))

    if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name as a setting.

        def __getattr__(self, name: str) -> Any:
            if name in _VARIABLES:
                self.verify()
            raise AttributeError(_no_such(name))

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, _checked(name, value))
        self._problems.pop(name, None)
        announce_change()

    @contextlib.contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Changes settings, for every thread, until the `with` block ends. None is a setting's default."""
        parsed = {name: _checked(name, value) for name, value in values.items()}
        before = {name: getattr(self, name) for name in values}
        try:
            for name, value in parsed.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={getattr(self, name)!r}' for name in _VARIABLES)})"


def _no_such(name: str) -> str:
    return f"there is no setting `{name}`; there are {', '.join(_VARIABLES)}"


def _checked(name: str, value: Any) -> Any:
    if name not in _VARIABLES:
        raise SettingError(_no_such(name))
    return _VARIABLES[name][1] if value is None else _parse(name, str(value), name)


def _parse(name: str, text: str, shown_as: str) -> Any:
    try:
        return _VARIABLES[name][0](text)
    except ValueError as expected:
        raise SettingError(f"{shown_as} is {text!r}, but must be {expected}") from None


settings = Settings(os.environ)
