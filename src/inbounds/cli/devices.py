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
        help="Where to run. auto is the GPU if there is one, or if INBOUNDS_REQUIRE_CUDA is set.",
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
