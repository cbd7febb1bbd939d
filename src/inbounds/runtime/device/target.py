"""The compiler's side of the back-end interface: turning an optimised program into a device's code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from inbounds.checks.options import CompileOptions, TargetTraits
from inbounds.ir import nodes as ir


class CompileRequest(NamedTuple):
    """A program whose checks have been placed, and what the code generator may assume about it."""

    program: ir.Program
    unshared: frozenset[ir.Parameter]  # These arrays are only read, and overlap nothing that is written.
    options: CompileOptions
    reverse_threads: bool
    dump: Callable[..., None]  # Writes listings for INBOUNDS_DUMP. Each keyword is a file suffix.


class Binary(NamedTuple):
    """A compiled kernel. `details` is whatever `Device.load` also needs, and must be plain JSON data."""

    code: bytes
    details: Sequence[Any]


class Target(ABC):
    """A kind of machine code. Compiling for a target needs neither a device nor its driver.

    A process that finds its kernels in the cache loads no code generator, so only `traits` and `compile` may
    import one.
    """

    kind: str
    """The suffix of the target's cache entries, in lower-case letters."""

    @abstractmethod
    def cache_key(self) -> str:
        """Returns text that names everything outside inbounds on which the code depends."""

    @abstractmethod
    def traits(self) -> TargetTraits:
        """Returns the properties that decide which optimisations pay on this target."""

    @abstractmethod
    def compile(self, request: CompileRequest) -> Binary:
        """Compiles a program. Raises CompileError, naming the kernel, if the target cannot run it."""
