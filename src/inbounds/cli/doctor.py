"""The `inbounds doctor` command."""

import importlib.metadata
import itertools
import math
import platform
from collections.abc import Iterator

import numpy as np
import typer
from rich.console import Console
from rich.text import Text

import inbounds as ib

_PACKAGES = ("numpy", "llvmlite", "cuda-bindings", "nvidia-nvvm")


def doctor() -> None:
    """Show versions and devices, try a kernel on each, and say how to get what is missing.

    The exit status is 1 if a device fails. Having no GPU is a failure only with INBOUNDS_REQUIRE_CUDA set.
    """
    console = Console(soft_wrap=True, highlight=False)

    def row(name: str, text: str, style: str = "") -> None:
        console.print(Text.assemble(f"  {name:15}", (text, style)))

    console.print("Versions", style="bold")
    for name, version in _versions():
        row(name, version)

    console.print("Devices", style="bold")
    healthy = True
    for device in ib.devices():
        row(device.name, _describe(device))
        if problem := _try_kernel(device.name):
            row("", f"failed: {problem}", "red")
            healthy = False
        else:
            row("", "ok: ran a kernel, and caught an access out of bounds", "green")
    for name, reason in _unavailable():
        row(name, reason, "yellow")
        if name == "cuda" and ib.settings.require_cuda:
            row("", "failed: INBOUNDS_REQUIRE_CUDA is set", "red")
            healthy = False
    if not healthy:
        raise typer.Exit(1)
    row("auto", f"means {ib.device('auto')}")


def _unavailable() -> Iterator[tuple[str, str]]:
    """Yield each back end that has no device, and each device that cannot be used, with the reason."""
    for backend in ("cuda", "vulkan"):
        for number in itertools.count():
            try:
                ib.device(f"{backend}:{number}")
            except ib.DeviceUnavailableError as error:
                if not number:
                    yield backend, str(error)
                if not number or str(error).startswith("there is no"):
                    break
                yield f"{backend}:{number}", str(error)


def _versions() -> Iterator[tuple[str, str]]:
    yield "inbounds", ib.__version__
    yield "Python", f"{platform.python_version()} on {platform.system()}"
    for package in _PACKAGES:
        try:
            yield package, importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            yield (
                package,
                'not installed; for CUDA, run `pip install ".[cuda]"` in the inbounds checkout',
            )


def _describe(device: ib.DeviceInfo) -> str:
    parts = [device.description, f"{device.memory / (1 << 30):.0f} GiB"]
    if device.compute_capability:
        parts.append("compute capability {}.{}".format(*device.compute_capability))
    if device.driver_version:
        parts.append("driver for CUDA {}.{}".format(*device.driver_version))
    return ", ".join(parts)


@ib.kernel
def _sines(out: ib.Array, step: float) -> None:
    i = ib.global_id()
    out[i] = math.sin(i * step)  # On a GPU this needs libdevice, so its absence shows too.


def _try_kernel(device: str) -> str | None:
    """Run a kernel on a device, in bounds and then out of bounds. Return what went wrong, or None."""
    count, step = 64, 0.125
    try:
        out = ib.zeros(count, ib.f32, device)
        _sines.forall(count)(out, step)
        if not np.allclose(out.numpy(), np.sin(np.arange(count) * step), atol=1e-5):
            return "a kernel gave wrong results"
        try:
            _sines.forall(count)(out[:-1], step)
            ib.synchronize(device)
        except ib.BoundsError:
            return None
        return "an access out of bounds was not caught"
    except ib.Error as error:
        return str(error)
