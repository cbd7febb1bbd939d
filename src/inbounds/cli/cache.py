"""The `inbounds cache` commands."""

import time
from typing import Annotated

import typer

import inbounds as ib
from inbounds.batching.errors import printable
from inbounds.cli.devices import DeviceOption, choose_device
from inbounds.cli.usage import Command, Group

app = typer.Typer(cls=Group, help="Show, empty or fill the cache of compiled kernels.", no_args_is_help=True)


@app.command(cls=Command)
def info() -> None:
    """Show where the cache is, how full it is, and whether it works."""
    cache = ib.cache_info()
    typer.echo(f"folder   {printable(cache.folder)}")
    typer.echo(f"entries  {_usage(cache)}")
    typer.echo(f"state    {cache.problem or 'in use'}")


@app.command(cls=Command)
def clear() -> None:
    """Remove every entry. Other files in the folder stay."""
    typer.echo(f"entries removed from {printable(ib.cache_info().folder)}: {ib.clear_cache():,}")


@app.command(cls=Command)
def warm(
    device: DeviceOption = "auto",
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="Compile only this, such as jpeg, tiff-lzw, dicom-rle or zstd. It may be repeated.",
        ),
    ] = None,
) -> None:
    """Compile the codecs now, for example while a container image is built."""
    from inbounds.compression.decompressor import CODECS
    from inbounds.image.precompile import format_names

    known = *format_names(), *CODECS
    if unknown := [name for name in formats or () if name not in known]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}", param_hint="'--format'")
    device, cache = choose_device(device), ib.cache_info()
    if cache.problem:
        raise ib.Error(f"nothing would be kept in {printable(cache.folder)}: {cache.problem}")
    start = time.perf_counter()
    ib.image.warm(device, [name for name in formats if name not in CODECS] if formats else None)
    ib.compression.warm(device, [name for name in formats or () if name in CODECS])
    typer.echo(f"the codecs are ready for {device} after {time.perf_counter() - start:.1f} s")
    typer.echo(f"entries in {printable(cache.folder)}: {_usage(ib.cache_info())}")


def _usage(cache: ib.CacheInfo) -> str:
    limit = ib.settings.cache_max_bytes
    return f"{cache.entries:,}, {cache.nbytes / 2**20:,.1f} MiB of at most {limit / 2**20:,.1f}"
