"""`inbounds info`."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import inbounds as ib
from inbounds.cli.messages import FILE_ERRORS, complain, printable, reason

_FORMATS = {"htj2k": "HTJ2K", "j2k": "JPEG 2000 Part 1"}


def info(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", readable=False, help="JPEG 2000 files.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list with an object for each file.")
    ] = False,
) -> None:
    """Describe images from their headers, without decoding them.

    A file that cannot be read is reported, and the exit status is 1. In JSON, its object has an "error".
    """
    records: list[dict[str, Any]] = []
    failed = False
    for path in files:
        try:
            header = ib.image.info(path)
        except FILE_ERRORS as error:
            complain(error, path)
            records.append({"file": str(path), "error": reason(error)})
            failed = True
            continue
        if as_json:
            fields = dataclasses.asdict(header) | {"bits": header.bits, "signed": header.signed}
            fields["icc_profile"] = None if header.icc_profile is None else {"size": len(header.icc_profile)}
            fields["boxes"] = [
                {"type": b.type, "offset": b.offset, "size": len(b.data)} for b in header.boxes
            ]
            records.append({"file": str(path), **fields})
        else:
            typer.echo("\n".join([printable(path), *(f"  {name:12}{text}" for name, text in _rows(header))]))
    if as_json:
        typer.echo(json.dumps(records, indent=2))
    if failed:
        raise typer.Exit(1)


def _rows(header: ib.image.ImageInfo) -> Iterator[tuple[str, str]]:
    container = f"{header.container.upper()} file" if header.container else "raw codestream"
    yield "format", f"{_FORMATS.get(header.format, header.format)}, {container}"
    origin = f", origin at {header.origin}" if any(header.origin) else ""
    yield "size", f"{header.width} x {header.height}{origin}"
    runs = (
        f"{len(list(run))} of {text}" for text, run in itertools.groupby(map(_describe, header.components))
    )
    yield "components", "; ".join(runs)
    wavelet = "reversible 5/3" if header.reversible else "irreversible 9/7"
    yield "transform", wavelet + (", with the colour transform" if header.colour_transform else "")
    yield "levels", str(header.levels)
    yield "tiles", f"{header.tiles} of {_pair(header.tile_size)}"
    yield "code-blocks", _pair(header.block_size)
    yield "progression", header.progression
    yield "layers", str(header.layers)
    if header.colour_space:
        extras = f", {header.channels} channels from a palette" * header.has_palette
        yield "colour", header.colour_space + extras + ", with alpha" * header.has_alpha
    if header.boxes:
        yield "other boxes", ", ".join(ascii(box.type) for box in header.boxes)


def _describe(component: ib.image.ComponentInfo) -> str:
    subsampling = "" if component.subsampling == (1, 1) else f", subsampled {_pair(component.subsampling)}"
    return f"{component.bits}-bit {'signed' if component.signed else 'unsigned'}{subsampling}"


def _pair(pair: tuple[int, int]) -> str:
    return f"{pair[0]} x {pair[1]}"
