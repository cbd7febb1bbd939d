"""The two ways in which an interpreted thread ends early."""

from __future__ import annotations

from inbounds.ir.nodes import AnyCheck
from inbounds.support.location import Location


class InvalidProgramError(RuntimeError):
    """The program broke a rule of the IR. That is a bug in the compiler, never a fault of the kernel."""

    def at(self, where: Location) -> InvalidProgramError:
        return InvalidProgramError(f"{self}\n{where.render()}")


class FailedCheck(Exception):
    """Carries a failed check out to the launch."""

    def __init__(self, check: AnyCheck, thread: int, values: tuple[int, ...]) -> None:
        self.check, self.thread, self.values = check, thread, values
