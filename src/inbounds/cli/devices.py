"""The `--device` option."""

from typing import Annotated

import typer

import inbounds as ib
from inbounds.fileio.errors import UsageError

DeviceOption = Annotated[
    str,
    typer.Option(
        "--device",
        metavar="auto|cpu|cuda[:N]",
        help="Where to run. With auto, it is the CPU only if there is no GPU and no INBOUNDS_REQUIRE_CUDA.",
    ),
]


def choose_device(name: str) -> str:
    """Return the full name of the device to use. Only "auto" ever falls back to the CPU."""
    if name == "auto":
        name = "cuda" if ib.settings.require_cuda or ib.cuda_available() else "cpu"
    try:
        return ib.device(name)
    except ValueError:
        raise UsageError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}") from None
