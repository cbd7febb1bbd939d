"""Kernels, and the two ways to launch them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar, overload

from inbounds.checks.options import Options, Request
from inbounds.checks.report import Report
from inbounds.frontend.memory import MAX_RANK
from inbounds.frontend.translate import MAX_FORALL_THREADS, Spec
from inbounds.ir import nodes as ir
from inbounds.language.function import Function, surrounding_names
from inbounds.runtime import execution
from inbounds.runtime.arguments import Arguments
from inbounds.runtime.specialisation import Analysed, Changed, Specialisation, Variant, compiling
from inbounds.runtime.strides import as_shape
from inbounds.support.errors import LaunchError, SettingError
from inbounds.support.settings import settings

# CUDA's limits hold on every device, so that a launch which works on one works on all.
_MAX_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)

T = TypeVar("T")


class Kernel:
    """A function compiled for the CPU or a GPU. Launch it with `[blocks, threads]` or `.forall(shape)`."""

    def __init__(self, function: Function, request: Request) -> None:
        functools.update_wrapper(self, function.python)
        self._function, self._request = function, request
        parameters = function.signature.parameters.values()
        self._names = tuple(parameter.name for parameter in parameters)
        self._positional = all(
            parameter.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for parameter in parameters
        )
        self._analysed: dict[tuple[tuple[Spec, ...], ir.Geometry, Options], Analysed] = {}

    def __getitem__(self, configuration: Any) -> Launch:
        if not isinstance(configuration, tuple) or len(configuration) != 2:
            raise LaunchError(
                f"write `{self._name}[blocks, threads](...)`, each an integer or a tuple of up to 3"
            )
        blocks = _extents("blocks", configuration[0], 0, ir.MAX_GRID)
        threads = _extents("threads", configuration[1], 1, _MAX_BLOCK)
        if math.prod(threads) > _MAX_THREADS:
            raise LaunchError(f"a block has at most {_MAX_THREADS} threads, not {math.prod(threads)}")
        small = all(n * size <= ir.SMALL for n, size in zip(blocks, threads, strict=True))
        return Launch(self, ir.Grid(threads, small), blocks)

    def forall(self, shape: Any) -> Launch:
        """A launch of exactly one thread for each index of `shape`."""
        extents = _integers("the shape of `forall`", shape)
        total = math.prod(extents)
        if not 1 <= len(extents) <= MAX_RANK or min(extents) < 0 or total > MAX_FORALL_THREADS:
            raise LaunchError(
                f"the shape of `forall` needs 1 to {MAX_RANK} extents, none negative, "
                f"and at most 2**{MAX_FORALL_THREADS.bit_length() - 1} indices, not {extents}"
            )
        return Launch(self, ir.Forall(len(extents), total <= ir.SMALL), extents)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        forms = f"`{self._name}.forall(shape)(...)` or `{self._name}[blocks, threads](...)`"
        raise LaunchError(f"a kernel needs a grid: write {forms}")

    @property
    def _name(self) -> str:
        return self._function.python.__name__

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Arguments:
        if self._positional and len(args) == len(self._names) and not keywords:
            return Arguments(self._function, dict(zip(self._names, args, strict=True)))
        try:
            bound = self._function.signature.bind(*args, **keywords)
        except TypeError as error:
            raise LaunchError(
                f"the arguments do not fit `{self._name}({', '.join(self._names)})`: {error}"
            ) from None
        bound.apply_defaults()
        return Arguments(self._function, bound.arguments)

    def _analyse(self, arguments: Arguments, geometry: ir.Geometry) -> Analysed:
        key = arguments.specs, geometry, self._request.resolve()
        if (analysed := self._analysed.get(key)) is None:
            with compiling:
                settings.verify()
                if (analysed := self._analysed.get(key)) is None:
                    specs = dict(zip(self._names, arguments.specs, strict=True))
                    analysed = self._analysed[key] = Analysed(self._function, specs, *key[1:])
        return analysed

    def _steadily(self, work: Callable[[], T]) -> T:
        """Starts again with a fresh compile if a cached one turns out to be out of date."""
        try:
            return work()
        except Changed as changed:
            (old,) = changed.args
        with compiling:
            key = tuple(old.specs.values()), old.geometry, old.options
            self._analysed[key] = Analysed(self._function, old.specs, *key[1:], afresh=True)
        return work()

    def __reduce__(self) -> str:
        return self._function.python.__qualname__

    def __repr__(self) -> str:
        return f"<ib.kernel {self._function.python.__qualname__}>"


def _integers(what: str, given: Any) -> tuple[int, ...]:
    try:
        return as_shape(given)
    except TypeError:
        raise LaunchError(f"{what} must be an integer or a tuple of integers, not {given!r}") from None


def _extents(what: str, given: Any, least: int, limits: tuple[int, int, int]) -> Any:
    extents = _integers(what, given)
    if not 1 <= len(extents) <= 3 or not all(
        least <= n <= limit for n, limit in zip(extents, limits, strict=False)
    ):
        raise LaunchError(f"{what} must have 1 to 3 axes, from {least} up to {limits}, not {given!r}")
    return (*extents, 1, 1)[:3]


class Launch:
    """A kernel with its grid. Call it with the arguments to run it."""

    __slots__ = ("_domain", "_geometry", "_kernel")

    def __init__(self, kernel: Kernel, geometry: ir.Geometry, domain: tuple[int, ...]) -> None:
        self._kernel, self._geometry, self._domain = kernel, geometry, domain

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        def load() -> tuple[Arguments, Analysed, Specialisation]:
            prepared = _, _, code = self._prepare(args, keywords)
            if 0 not in self._domain:
                _ = code.original if settings.interpret and not code.gpu else code.loaded
            return prepared

        arguments, analysed, code = self._kernel._steadily(load)
        if 0 in self._domain:
            return
        if code.gpu:
            execution.on_gpu(code, arguments, analysed.written, self._domain, sys._getframe(1))
        else:
            execution.on_cpu(code, arguments, self._domain)

    def ptx(self, /, *args: Any, capability: int = 90, **keywords: Any) -> str:
        """The PTX for these arguments, which may be host arrays. It needs no GPU."""
        return self._kernel._steadily(lambda: self._prepare(args, keywords)[2].ptx(capability))

    def explain(self, /, *args: Any, **keywords: Any) -> Report:
        """What becomes of each check with these arguments, and why. Nothing runs."""
        arguments = self._kernel._arguments(args, keywords)

        def report() -> Report:
            analysed = self._kernel._analyse(arguments, self._geometry)
            return analysed.plan.report(analysed.failed_tests(arguments.words, self._domain))

        return self._kernel._steadily(report)

    def _prepare(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Arguments, Analysed, Specialisation]:
        arguments = self._kernel._arguments(args, keywords)
        device = arguments.device()
        analysed = self._kernel._analyse(arguments, self._geometry)
        aliased, failed = (
            _is_aliased(arguments, analysed),
            analysed.failed_tests(arguments.words, self._domain),
        )
        variant = Variant(device, aliased, settings.reverse_threads and not device, failed)
        return arguments, analysed, analysed.specialisation(variant)


def _is_aliased(arguments: Arguments, analysed: Analysed) -> bool:
    """Verifies the written arguments, and says whether one overlaps an array that is only read."""
    aliased = False
    written = [memory for memory in arguments.memories if memory.position in analysed.written]
    for output in written:
        if problem := output.why_unwritable():
            raise arguments.refuse(
                output.name, f"the kernel writes to it, but {problem}; pass a writable copy"
            )
    for memory in arguments.memories:
        relied_on = memory.position in analysed.relied_on
        if memory.position in analysed.written or not (relied_on or memory.is_array):
            continue
        for output in written:
            if memory.overlaps(output):
                aliased = True
                if relied_on:
                    problem = f"it decides which collectives are reached, but `{output.name}` overlaps it"
                    raise arguments.refuse(memory.name, f"{problem} and is written; pass a copy")
    return aliased


@overload
def kernel(python: Callable[..., None], /, **options: Any) -> Kernel: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(python: Callable[..., None] | None = None, /, **options: Any) -> Any:
    """Makes a kernel of a function, as `@ib.kernel` or with options as `@ib.kernel(...)`.

    `checks` is the policy: "release", "debug" or "in_place". `strict=True` refuses a kernel that would keep a
    check on the device. `fast_math=True` lets the compiler fuse and reorder float arithmetic. `opt_level` is
    LLVM's, from 0 to 3. `lineinfo=True` shows source lines in profilers. `debug=True` turns off every
    optimiser, the driver's too. `sanitize=True` makes code for compute-sanitizer.
    """
    known = [field.name for field in dataclasses.fields(Request)]
    if unknown := options.keys() - set(known):
        raise SettingError(f"a kernel has no option `{min(unknown)}`; it has {', '.join(known)}")
    request = Request(**options)

    def decorate(python: Callable[..., None]) -> Kernel:
        return Kernel(Function(python, surrounding_names()), request)

    return decorate if python is None else decorate(python)
