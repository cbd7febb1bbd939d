"""The `--device` option."""

from typing import Annotated

import typer

import inbounds as ib
from inbounds.fileio.errors import UsageError

DeviceOption = Annotated[
    str,
    typer.Option(
        "--device",
        metavar="auto|cpu|cuda[:N]|vulkan[:N]",
        help="Where to run. With auto, it is CUDA if usable or required, else the CPU.",
    ),
]


def choose_device(name: str) -> str:
    """Return the full name of the device to use. Only "auto" ever falls back to the CPU."""
    try:
        return ib.device(name)
    except ValueError:
        raise UsageError(f"--device must be auto, cpu, cuda[:N] or vulkan[:N], not {name!r}") from None
