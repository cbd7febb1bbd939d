"""`inbounds cache`."""

import os
import time

import typer

import inbounds as ib
from inbounds.cli.devices import DeviceOption, choose_device
from inbounds.image.errors import printable
from inbounds.runtime.cache import store

app = typer.Typer(help="Show, empty or fill the cache of compiled kernels.", no_args_is_help=True)


def _problem() -> str | None:
    """Why new kernels would not be kept."""
    existing = os.path.abspath(store.folder())
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    return store.why_unused() or (None if os.access(existing, os.W_OK) else "the folder is read-only")


def _contents() -> str:
    sizes = [status.st_size for _, status in store.files()]
    return (
        f"{len(sizes):,}, {sum(sizes) / 2**20:,.1f} MiB of at most {ib.settings.cache_max_bytes / 2**20:,.1f}"
    )


@app.command()
def info() -> None:
    """Show where the cache is, how full it is, and whether it works."""
    typer.echo(f"folder   {printable(store.folder())}")
    typer.echo(f"entries  {_contents()}")
    typer.echo(f"state    {_problem() or 'in use'}")


@app.command()
def clear() -> None:
    """Remove every entry. Other files in the folder stay."""
    removed, stuck = store.clear()
    typer.echo(f"entries removed from {printable(store.folder())}: {removed:,}")
    if stuck:
        raise ib.Error(f"{stuck:,} could not be removed; check the folder's permissions")


@app.command()
def warm(device: DeviceOption = "auto") -> None:
    """Compile the codecs now, for example while a container image is built."""
    device = choose_device(device)
    if problem := _problem():
        raise ib.Error(f"nothing would be kept in {printable(store.folder())}: {problem}")
    start = time.perf_counter()
    ib.image.warm(device)
    typer.echo(f"the codecs are ready for {device} after {time.perf_counter() - start:.1f} s")
    typer.echo(f"entries in {printable(store.folder())}: {_contents()}")
