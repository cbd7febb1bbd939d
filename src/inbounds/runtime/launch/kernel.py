"""Kernels, their grids, and the general path from a launch's arguments to a call that is safe to run."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, TypeVar, overload

from inbounds.checks.options import CompileOptions, KernelOptions
from inbounds.checks.report import Report
from inbounds.frontend.specs import MAX_FORALL_THREADS, MAX_RANK, ExtentsWanted, Spec
from inbounds.ir import nodes as ir
from inbounds.language.function import Function, surrounding_names
from inbounds.language.pickling import Picklable
from inbounds.runtime.compile.specialisation import (
    AnalysedKernel,
    Specialisation,
    StaleCacheError,
    Variant,
    analysing,
)
from inbounds.runtime.device import scope
from inbounds.runtime.device.interface import Origin
from inbounds.runtime.device.ops import Op
from inbounds.runtime.device.strides import as_shape
from inbounds.runtime.launch import execution, fast_path, host_fallback, torch_hooks
from inbounds.runtime.launch.arguments import Arguments, copy_containers
from inbounds.runtime.launch.execution import Call, HostCall, QueuedCall
from inbounds.runtime.launch.partitions import blocks_for
from inbounds.support.errors import LaunchError, SettingError
from inbounds.support.settings import settings
from inbounds.support.torch_inline import GraphConstant, traced_as
from inbounds.support.tracebacks import USER_ERRORS, hide_internal_frames, without_internal_frames

# CUDA's limits hold on every device, so that a launch which works on one works on all.
_MAX_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)

_MAX_LAUNCHES = 256  # A kernel remembers this many `Launch` objects, by their grids.
# A signature keeps this many versions, which differ in what they read from the surrounding program.
_MAX_VERSIONS = 8

T = TypeVar("T")
_Signature = tuple[tuple[Spec, ...], ir.Geometry, CompileOptions]


class Kernel(Picklable, GraphConstant):
    """A function compiled for the CPU or a GPU. Launch it with `[blocks, threads]` or `.forall(shape)`."""

    def __init__(self, function: Function, options: KernelOptions) -> None:
        functools.update_wrapper(self, function.python)
        self._function, self._kernel_options = function, options
        parameters = function.signature.parameters.values()
        self._names = tuple(parameter.name for parameter in parameters)
        positional = all(
            parameter.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for parameter in parameters
        )
        # A call with this many positional arguments needs no binding.
        self._positional_count = len(self._names) if positional else -1
        # The resolved options, and the version of the settings from which they were resolved.
        self._options: tuple[int, CompileOptions | None] = 0, None
        self._launches: dict[Any, Launch] = {}
        self._fast_path_caches: dict[Any, tuple[ir.Geometry, fast_path.FastPathCache]] = {}
        self._analysed: dict[_Signature, tuple[AnalysedKernel, ...]] = {}  # The newest version is first.
        self._wanted_extents: frozenset[tuple[str, int, int]] = frozenset()

    @traced_as(torch_hooks.grid)
    def __getitem__(self, configuration: Any) -> Launch:
        if not isinstance(configuration, tuple) or len(configuration) != 2:
            raise LaunchError(
                f"write `{self._name}[blocks, threads](...)`, each an integer or a tuple of up to 3"
            )
        blocks, threads = configuration
        plain = (type(blocks) is int or _is_plain(blocks)) and (type(threads) is int or _is_plain(threads))
        if plain and (launch := self._launches.get(configuration)):
            return launch
        blocks = _extents("blocks", blocks, 0, ir.MAX_GRID)
        threads = _extents("threads", threads, 1, _MAX_BLOCK)
        if math.prod(threads) > _MAX_THREADS:
            raise LaunchError(f"a block has at most {_MAX_THREADS} threads, not {math.prod(threads)}")
        small = max(map(operator.mul, blocks, threads)) <= ir.SMALL
        return self._launch(configuration if plain else None, (ir.Grid, threads, small), blocks)

    @traced_as(torch_hooks.forall)
    def forall(self, shape: Any) -> Launch:
        """Returns a launch of exactly one thread for each index of `shape`."""
        key = shape if type(shape) is int else (shape,) if _is_plain(shape) else None
        if launch := self._launches.get(key):
            return launch
        extents = _integers("the shape of `forall`", shape)
        total = math.prod(extents)
        if not 1 <= len(extents) <= MAX_RANK or min(extents) < 0 or total > MAX_FORALL_THREADS:
            raise LaunchError(
                f"the shape of `forall` needs 1 to {MAX_RANK} extents, none negative, "
                f"and at most 2**{MAX_FORALL_THREADS.bit_length() - 1} indices, not {extents}"
            )
        return self._launch(key, (ir.Forall, len(extents), total <= ir.SMALL), extents)

    @traced_as(torch_hooks.tiled)
    def tiled(self, threads: int = 128) -> TiledLaunch:
        """Returns a launch of one block for each tile of its `ib.partition` arguments."""
        return TiledLaunch(self, threads)

    def _launch(self, grid: Any, geometry: tuple[Any, ...], domain: tuple[int, ...]) -> Launch:
        """Makes a launch, and remembers it under `grid` unless that is None.

        `geometry` is a class followed by the arguments of its constructor.
        """
        if (known := self._fast_path_caches.get(geometry)) is None:
            known = self._fast_path_caches.setdefault(
                geometry, (geometry[0](*geometry[1:]), fast_path.FastPathCache())
            )
        launch = Launch(self, *known, domain)
        if grid is not None:
            if len(self._launches) >= _MAX_LAUNCHES:
                self._launches.clear()
            self._launches[grid] = launch
        return launch

    def __call__(self, *args: Any, **keywords: Any) -> None:
        forms = f"`{self._name}.forall(shape)(...)` or `{self._name}[blocks, threads](...)`"
        raise LaunchError(f"a kernel needs a grid: write {forms}")

    @property
    def _name(self) -> str:
        return self._function.python.__name__

    def _bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Returns one value for each parameter, in order."""
        if len(args) == self._positional_count and not keywords:
            return args
        try:
            bound = self._function.signature.bind(*args, **keywords)
        except TypeError as error:
            raise LaunchError(
                f"the arguments do not fit `{self._name}({', '.join(self._names)})`: {error}"
            ) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _snapshot(self, values: tuple[Any, ...], replacements: dict[str, Any] | None = None) -> Arguments:
        return Arguments(self._function, dict(zip(self._names, values, strict=True)), replacements)

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Arguments:
        return self._snapshot(self._bind(args, keywords))

    def _analyse(self, arguments: Arguments, geometry: ir.Geometry) -> AnalysedKernel:
        """Returns the version of the kernel for these arguments, and the current values of its globals."""
        version, options = self._options
        if options is None or version != fast_path.settings_version():
            self._options = _, options = fast_path.settings_version(), self._kernel_options.resolve()
        if self._wanted_extents:
            arguments.fix_extents(self._wanted_extents)
        key = arguments.specs, geometry, options
        for analysed in (versions := self._analysed.get(key, ())):
            if analysed.dependencies.bindings.are_unchanged():
                return analysed
        with analysing:
            settings.verify()
            specs = dict(zip(self._names, arguments.specs, strict=True))
            for analysed in self._analysed.get(key, ()):  # Another thread may have added one.
                if (
                    analysed not in versions and analysed.dependencies.bindings.are_unchanged()
                ) or analysed.rebind(specs):
                    return analysed
            if added := self._add_version(key, specs):
                return added
        return self._analyse(arguments, geometry)

    def _add_version(
        self, key: _Signature, specs: Mapping[str, Spec], stale: AnalysedKernel | None = None
    ) -> AnalysedKernel | None:
        """Analyses the kernel. Returns None if it wants more extents, which later signatures then have."""
        others = [each for each in self._analysed.get(key, ()) if each is not stale]
        try:
            analysed = AnalysedKernel(self._function, specs, *key[1:], skip_cache=stale is not None)
            self._analysed[key] = analysed, *others[: _MAX_VERSIONS - 1]
        except ExtentsWanted as wanted:
            self._wanted_extents |= wanted.axes
            analysed, self._analysed[key] = None, tuple(others)
        if stale or len(others) >= _MAX_VERSIONS:  # Fast paths would keep the dropped version alive.
            for _, cache in list(self._fast_path_caches.values()):
                cache.clear()
        return analysed

    def _retry_if_stale(self, work: Callable[[], T]) -> T:
        """Calls `work`, and calls it again after a new compile if a cached one proves to be out of date."""
        try:
            return work()
        except StaleCacheError as stale:
            (old,) = stale.args
        with analysing:
            self._add_version((tuple(old.specs.values()), old.geometry, old.options), old.specs, old)
        return work()

    def _state(self) -> dict[str, Any]:
        return {"options": self._kernel_options, **self._function._state()}

    def _restore(self, python: Any, **state: Any) -> None:
        function = Function.__new__(Function)
        function._restore(python, **state)
        Kernel.__init__(self, function, state["options"])

    def __repr__(self) -> str:
        return f"<ib.kernel {self._function.python.__qualname__}>"


def origin_of(frame: FrameType) -> Origin:
    return frame.f_code, frame.f_lasti


class Launch(GraphConstant):
    """A kernel with its grid. Call it with the arguments to run it."""

    __slots__ = ("_cache", "_domain", "_fast_paths", "_geometry", "_kernel", "_positional_count")

    def __init__(
        self, kernel: Kernel, geometry: ir.Geometry, cache: fast_path.FastPathCache, domain: tuple[int, ...]
    ) -> None:
        self._kernel, self._geometry, self._domain, self._cache = kernel, geometry, domain, cache
        self._positional_count = kernel._positional_count
        self._fast_paths = () if 0 in domain else cache.functions

    @traced_as(torch_hooks.call)
    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        try:
            if keywords or len(args) != self._positional_count:
                args = self._kernel._bind(args, keywords)
            for function in self._fast_paths:  # The launch fast path: see `fast_path/`.
                if function(args, self._domain):
                    return
            self._submit(args, origin_of(sys._getframe(1)))
        except USER_ERRORS as error:
            hide_internal_frames(error)
            raise

    def op(self, /, *args: Any, **keywords: Any) -> Op[None]:
        """Returns this launch as a lazy operation. The arguments are examined each time that it runs."""
        values, origin = self._kernel._bind(args, keywords), origin_of(sys._getframe(1))
        return Op(lambda: self._submit(values, origin))

    @without_internal_frames
    def ptx(self, /, *args: Any, capability: int = 90, **keywords: Any) -> str:
        """Returns the PTX for these arguments, which may be host arrays. It needs no GPU."""
        arguments = self._kernel._arguments(args, keywords)
        return self._kernel._retry_if_stale(lambda: self._choose(arguments)[0].ptx(capability))

    @without_internal_frames
    def explain(self, /, *args: Any, **keywords: Any) -> Report:
        """Reports what becomes of each check with these arguments, and why. Nothing runs."""
        arguments = self._kernel._arguments(args, keywords)

        def report() -> Report:
            analysed = self._kernel._analyse(arguments, self._geometry)
            failed = analysed.failed_tests(arguments.words, self._domain)
            return analysed.passes.report(failed, _overlaps_input(arguments, analysed))

        return self._kernel._retry_if_stale(report)

    def _submit(self, values: tuple[Any, ...], origin: Origin) -> None:
        """Launches by the general path, which examines any arguments."""
        if scope.recording():  # An update of one argument will read the others again.
            values = copy_containers(values)
        version, arguments = fast_path.settings_version(), self._kernel._snapshot(values)
        if settings.host_fallback and (device := host_fallback.target(arguments)):
            copies = host_fallback.HostCopies(arguments, device)
            call, _ = self._prepare(self._kernel._snapshot(values, copies.replacements), values, origin)
            outputs = copies.outputs(call.code.analysed.written)
            execution.submit(call)
            return copies.copy_back(outputs)
        call, failed = self._prepare(arguments, values, origin)
        if not call.is_empty:
            self._cache.note_launch(call, failed, version)
        execution.submit(call)

    def _prepare(
        self, arguments: Arguments, values: tuple[Any, ...], origin: Origin
    ) -> tuple[Call, frozenset[int]]:
        def prepare() -> tuple[Call, frozenset[int]]:
            code, failed = self._choose(arguments)
            kind = HostCall if code.device.features.host_memory else QueuedCall
            return kind(self, code, arguments, values, origin), failed

        return self._kernel._retry_if_stale(prepare)

    def _choose(self, arguments: Arguments) -> tuple[Specialisation, frozenset[int]]:
        """Returns the code for some arguments, and the positions of the launch tests that they fail."""
        device = arguments.device()
        analysed = self._kernel._analyse(arguments, self._geometry)
        if arguments.has_partition:
            arguments.verify_partitions()
        aliased = _is_aliased(arguments, analysed)
        failed = analysed.failed_tests(arguments.words, self._domain)
        # An empty launch runs nothing, so it should not use up one of the kernel's variants.
        if 0 in self._domain:
            failed = frozenset()
        variant = Variant(device, aliased, settings.reverse_threads and device.features.host_memory, failed)
        return analysed.specialisation(variant), failed


class TiledLaunch(GraphConstant):
    """A kernel with its block size. Its grid is that of its partitioned arguments."""

    def __init__(self, kernel: Kernel, threads: Any) -> None:
        self._kernel, self._threads = kernel, threads

    def _for(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Launch:
        return self._kernel[blocks_for(self._kernel._name, (*args, *keywords.values())), self._threads]

    @traced_as(torch_hooks.call)
    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        try:
            launch, args = self._for(args, keywords), self._kernel._bind(args, keywords)
            # This loop is repeated from `Launch`, because a fast path looks two frames up for its caller.
            for function in launch._fast_paths:
                if function(args, launch._domain):
                    return
            launch._submit(args, origin_of(sys._getframe(1)))
        except USER_ERRORS as error:
            hide_internal_frames(error)
            raise

    def op(self, /, *args: Any, **keywords: Any) -> Op[None]:
        values, origin = self._kernel._bind(args, keywords), origin_of(sys._getframe(1))
        return Op(lambda: self._for(values, {})._submit(values, origin))

    @without_internal_frames
    def ptx(self, /, *args: Any, capability: int = 90, **keywords: Any) -> str:
        return self._for(args, keywords).ptx(*args, capability=capability, **keywords)

    @without_internal_frames
    def explain(self, /, *args: Any, **keywords: Any) -> Report:
        return self._for(args, keywords).explain(*args, **keywords)


def _overlaps_input(arguments: Arguments, analysed: AnalysedKernel) -> bool:
    """Returns what `_is_aliased` does, for arguments that are only explained and so are never refused."""
    written = [array for array in arguments.arrays if array.position in analysed.written]
    inputs = (array for array in arguments.arrays if array.is_array and array not in written)
    return any(array.overlaps(output) for array in inputs for output in written)


def _is_aliased(arguments: Arguments, analysed: AnalysedKernel) -> bool:
    """Verifies the written arguments, and returns whether one of them overlaps an array that is only read."""
    aliased = False
    written = [array for array in arguments.arrays if array.position in analysed.written]
    for output in written:
        arguments.verify_writable(output)
    for output_position, source_position in analysed.copies:
        arguments.verify_apart(output_position, source_position)
    for array in arguments.arrays:
        relied_on = array.position in analysed.relied_on
        if array.position in analysed.written or not (relied_on or array.is_array):
            continue
        for output in written:
            if array.overlaps(output):
                aliased = True
                if relied_on and array.conflicts_with(output):
                    reason = f"it decides which collectives are reached, but `{output.name}` overlaps it"
                    raise arguments.refuse(array.name, f"{reason} and is written; pass a copy")
    return aliased


def _is_plain(shape: Any) -> bool:
    """Returns whether a shape can be a key. A float may equal an integer, but must still be refused."""
    if not isinstance(shape, tuple):
        return False
    for extent in shape:  # noqa: SIM110, since a generator takes three times as long
        if type(extent) is not int:
            return False
    return True


def _integers(what: str, given: Any) -> tuple[int, ...]:
    try:
        return as_shape(given)
    except TypeError:
        raise LaunchError(f"{what} must be an integer or a tuple of integers, not {given!r}") from None


def _extents(what: str, given: Any, least: int, limits: tuple[int, int, int]) -> Any:
    extents = _integers(what, given)
    if not 1 <= len(extents) <= 3 or min(extents) < least or any(map(operator.gt, extents, limits)):
        raise LaunchError(f"{what} must have 1 to 3 axes, from {least} up to {limits}, not {given!r}")
    return (*extents, 1, 1)[:3]


@overload
def kernel(python: Callable[..., None], /, **options: Any) -> Kernel: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(python: Callable[..., None] | None = None, /, **options: Any) -> Any:
    """Makes a kernel of a function, as `@ib.kernel` or with options as `@ib.kernel(...)`.

    `checks` is the policy: "release", "debug" or "in_place". `strict=True` refuses a kernel that would keep a
    check on the device. `fast_math=True` lets the compiler fuse and reorder float arithmetic. `opt_level` is
    LLVM's, from 0 to 3. `lineinfo=True` shows source lines in profilers. `debug=True` turns off every
    optimiser, the driver's too. `sanitize=True` makes code for compute-sanitizer. `max_registers` limits
    a GPU thread's registers, so that more threads run at once.
    """
    known = [field.name for field in dataclasses.fields(KernelOptions)]
    if unknown := options.keys() - set(known):
        raise SettingError(f"a kernel has no option `{min(unknown)}`; it has {', '.join(known)}")
    parsed = KernelOptions(**options)

    def decorate(python: Callable[..., None]) -> Kernel:
        return Kernel(Function(python, surrounding_names()), parsed)

    return decorate if python is None else decorate(python)
