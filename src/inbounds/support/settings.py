"""The `INBOUNDS_*` environment variables. None of them weakens safety."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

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
    "checks": (_policy, None),
    "cpu_threads": (_count, _cores()),
    "dump": (str, None),
    "hoist": (_flag, True),
    "launch_checks": (_flag, True),
    "optimize": (_flag, True),
    "interpret": (_flag, False),
    "require_cuda": (_flag, False),
    "reverse_threads": (_flag, False),
}


class Settings:
    """One attribute per variable: `cpu_threads` is `INBOUNDS_CPU_THREADS`. They are read at import."""

    __slots__ = tuple(_VARIABLES)

    checks: str | None
    cpu_threads: int
    dump: str | None
    hoist: bool
    launch_checks: bool
    optimize: bool
    interpret: bool
    require_cuda: bool
    reverse_threads: bool

    def __init__(self, environment: Mapping[str, str]) -> None:
        for name, (_, default) in _VARIABLES.items():
            variable = f"INBOUNDS_{name.upper()}"
            text = environment.get(variable, "").strip()
            setattr(self, name, _parse(name, text, variable) if text else default)

    @contextlib.contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Changes settings, for every thread, until the `with` block ends. None is a setting's default."""
        if unknown := values.keys() - _VARIABLES.keys():
            raise SettingError(f"there is no setting `{min(unknown)}`; there are {', '.join(_VARIABLES)}")
        parsed = {
            name: _VARIABLES[name][1] if value is None else _parse(name, str(value), name)
            for name, value in values.items()
        }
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


def _parse(name: str, text: str, shown_as: str) -> Any:
    try:
        return _VARIABLES[name][0](text)
    except ValueError as expected:
        raise SettingError(f"{shown_as} is {text!r}, but must be {expected}") from None


settings = Settings(os.environ)
