"""The options of a compile: the decorator's arguments, what the settings make of them, and the target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from inbounds.support.errors import SettingError
from inbounds.support.settings import POLICIES, settings


class TargetTraits(NamedTuple):
    """The properties of a target that decide which optimisations pay. Each code generator states its own."""

    slow_int64: bool
    """64-bit integer arithmetic costs more than 32-bit, so values that fit are computed in 32 bits."""
    branches_delay_loads: bool
    """A thread issues no load until the branches before it resolve, so checks are moved ahead of loads."""
    stages_tiles: bool = False
    """The code generator has its own ways to move tiles, and calls `ir.staging.lower` itself."""


@dataclass(frozen=True)
class CompileOptions:
    """Everything that decides a kernel's code, apart from its source, its arguments' types and the device."""

    proves: bool
    at_launch: bool
    hoists: bool
    optimise: bool
    strict: bool
    fast_math: bool
    opt_level: int
    lineinfo: bool
    debug: bool
    sanitize: bool
    max_registers: int | None


@dataclass(frozen=True)
class KernelOptions:
    """The arguments of `ib.kernel`."""

    checks: str = "release"
    strict: bool = False
    fast_math: bool = False
    opt_level: int | None = None
    lineinfo: bool | None = None
    debug: bool = False
    sanitize: bool = False
    max_registers: int | None = None

    def __post_init__(self) -> None:
        if self.checks not in POLICIES:
            raise SettingError(f"`checks` is {self.checks!r}, but must be one of {', '.join(POLICIES)}")
        if self.opt_level not in (None, 0, 1, 2, 3):
            raise SettingError(f"`opt_level` is {self.opt_level!r}, but must be from 0 to 3")
        if self.max_registers is not None and self.max_registers not in range(32, 256):
            raise SettingError(f"`max_registers` is {self.max_registers!r}, but must be from 32 to 255")
        for name in ("strict", "fast_math", "lineinfo", "debug", "sanitize"):
            if getattr(self, name) not in (None, False, True):
                raise SettingError(f"`{name}` is {getattr(self, name)!r}, but must be True or False")

    def resolve(self) -> CompileOptions:
        policy = settings.checks or self.checks
        proves, debugs = policy != "in_place", bool(self.debug) or policy == "debug"
        return CompileOptions(
            proves=proves,
            at_launch=proves and settings.launch_checks,
            hoists=policy == "release" and settings.hoist,
            optimise=proves and settings.optimize and not self.debug,
            strict=bool(self.strict),
            fast_math=bool(self.fast_math),
            opt_level=(0 if debugs else 3) if self.opt_level is None else int(self.opt_level),
            lineinfo=bool(debugs or self.sanitize if self.lineinfo is None else self.lineinfo),
            debug=bool(self.debug),
            sanitize=bool(self.sanitize),
            max_registers=self.max_registers and int(self.max_registers),
        )
