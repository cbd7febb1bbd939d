"""The programs to audit: the library's kernels, the codec's, and random ones. None needs a GPU."""

import contextlib
import dataclasses
import importlib
import linecache
import os
import pkgutil
import random
from pathlib import Path

import numpy as np
import pytest
import sanitised
from differential import families
from differential.internals import Prepared

import inbounds as ib
from inbounds import image, kernels
from inbounds.batching import features
from inbounds.batching.features import WIDE_BLOCK_THREADS
from inbounds.checks.options import KernelOptions
from inbounds.image.codecs.jpeg.encoder import file_output
from inbounds.image.codecs.jpeg2000.encoder import block_tasks
from inbounds.kernels import hardware
from inbounds.runtime.compile import specialisation
from inbounds.runtime.launch import execution
from inbounds.runtime.launch.kernel import Kernel

_DRAWS = 6  # of a random program's arguments, until its `ib.require` takes some
_HOPPER = dataclasses.replace(
    hardware.CPU,
    compute_capability=(9, 0),
    shared_memory_per_block=227 << 10,
    shared_memory_per_multiprocessor=228 << 10,
)


@contextlib.contextmanager
def _collecting(found):
    """Adds each signature that is launched to a dictionary, even if an earlier test has compiled it."""
    choose = specialisation.AnalysedKernel.specialisation

    def observe(analysed, variant):
        found[analysed] = None
        return choose(analysed, variant)

    with pytest.MonkeyPatch.context() as patch, ib.settings.override(cache=False):
        patch.setattr(specialisation, "observers", [])
        patch.setattr(specialisation.AnalysedKernel, "specialisation", observe)
        yield patch


def _module(name):
    return importlib.import_module(f"inbounds.{name}")


def library(devices=(hardware.CPU, _HOPPER)):
    """The CPU's forms, and those of GPUs with these limits. `hardware.CPU` has the smallest CUDA GPU's.

    Nothing is compiled or run, since no launch of the library depends on the results of another.
    """
    found = {}
    with _collecting(found) as patch, ib.settings.override(interpret=True):
        patch.setattr(execution.HostCall, "run", lambda call: None)
        _call_library()
        for name, verb in ("scan", "scan"), ("sort", "sort"), ("histogram", "count"):
            module = _module(f"kernels.{name}")
            patch.setattr(module, f"{verb}_by_parts", getattr(module, f"{verb}_by_tiles"))
        for device in devices:
            patch.setattr(hardware, "CPU", device)
            _call_library()
        sanitised.language_models("cpu")
    return list(found)


def _call_library():
    sanitised.library("cpu")
    sanitised.tensor_cores("cpu")
    words, data = np.zeros(3, np.int64), np.zeros(9, np.uint8)
    kernels.concatenate(data, [b"a", b"b", b"c"], np.arange(3))
    kernels.scan(*np.zeros((2, 1 << 22), np.int32))  # A long array is taken in parts.
    kernels.counting_order(words, words.copy(), 2)
    kernels.scan(*np.zeros((2, 99)), exclusive=True)
    kernels.sort(*np.zeros((2, 99), np.uint8), descending=True)
    kernels.matmul(np.zeros((70, 99), "f2"), np.zeros((33, 70), "f2").T, np.zeros((99, 33), "f2").T)
    kernels.attention(*np.zeros((4, 1, 2, 300, 128), "f4"))


def codec(has_cpu_forms=True):
    """Its kernels have to run, but LLVM need not optimise them: that changes no plan."""
    found, resolve = {}, KernelOptions.resolve
    with _collecting(found) as patch:
        patch.setattr(
            KernelOptions, "resolve", lambda request: resolve(dataclasses.replace(request, opt_level=0))
        )
        if has_cpu_forms:
            _call_codec()
        for name in "jpeg2000", "jpeg", "jpeg.encoder":
            module = _module(f"image.codecs.{name}.launch_config")
            patch.setattr(module, "CPU_CONFIG", module.GPU_CONFIG)
        patch.setattr(features, "runs_warps", lambda device: True)
        _call_codec()
        config = _module("image.codecs.jpeg2000.launch_config").GPU_CONFIG
        data, records = np.zeros(0, np.uint8), np.zeros(0, block_tasks.BlockTask.dtype)
        block_tasks.compact_slots[0, (config.lanes, config.code_blocks_per_block)](
            data, data, np.zeros(0, np.int64), records
        )
    return [*found, *filter(None, map(_with_gpu_block, found))]


def _call_codec():
    file_output.split_files(np.zeros(1 << 22, np.uint8), np.array([0, 1 << 22]))
    for name, part in sanitised.PARTS.items():
        is_codec = name not in ("library", "tensor_cores", "language_models", "producers")
        if is_codec and ("corpus" not in name or "INBOUNDS_CORPUS" in os.environ):
            part("cpu")
    image.decode_batch(
        [path.read_bytes() for path in sorted(Path(image.__file__).with_name("samples").iterdir())]
    )


def _with_gpu_block(analysed):
    """Some kernels get one thread a block on the CPU, and on a GPU as many as their module says."""
    names = analysed.function.python.__globals__
    threads = WIDE_BLOCK_THREADS if "block_threads" in names else names.get("_WIDE_THREADS")
    if not threads or getattr(analysed.geometry, "block", None) != (1, 1, 1):
        return None
    geometry = dataclasses.replace(analysed.geometry, block=(threads, 1, 1))
    return specialisation.AnalysedKernel(analysed.function, analysed.specs, geometry, analysed.options)


def name_of(function):
    return f"{function.__module__.removeprefix('inbounds.')}.{function.__name__}"


def unreached(package, found):
    """The names of a package's kernels that are not among those found."""
    reached = {analysed.function.python for analysed in found}
    modules = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return sorted(
        {
            name_of(each)
            for module in modules
            for each in vars(importlib.import_module(module.name)).values()
            if isinstance(each, Kernel) and each.__wrapped__ not in reached
        }
    )


def random_plan(family, seed):
    """The plan of one of the differential tests' programs, or None if it has no launch."""
    chance, filename, names = random.Random(seed), f"<{family} {seed}>", {"__name__": "program"}
    source = families.FAMILIES[family].generate(chance)
    linecache.cache[filename] = len(source.text), None, source.text.splitlines(keepends=True), filename
    exec(compile(source.text, filename, "exec"), names)
    kernel, launches = ib.kernel(names["kernel"]), families.FAMILIES[family].launches(chance, source)
    for _ in range(_DRAWS):
        launch = launches.draw(0.3)
        with contextlib.suppress(ib.LaunchError, ib.CompileError), ib.settings.override(cache=False):
            return Prepared(launch.of(kernel), launch.arguments).analysed.plan
    return None
