"""The `inbounds info` command."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import inbounds as ib
from inbounds.cli.messages import plural, print_error
from inbounds.fileio.errors import FILE_ERRORS, describe_error
from inbounds.fileio.inputs import read_input
from inbounds.image.core.registry import codec_for_format, formats
from inbounds.image.errors import printable


def info(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", readable=False, help="Image files, such as JPEG, JPEG 2000 or HTJ2K."),
    ],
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
            header = ib.image.info(path if path.is_file() else read_input(path))
        except FILE_ERRORS as error:
            print_error(error, path)
            records.append({"file": str(path), "error": describe_error(error)})
            failed = True
            continue
        if as_json:
            fields = {name: value for name, value in dataclasses.asdict(header).items() if name[0] != "_"}
            fields |= {"bits": header.bits, "signed": header.signed}
            for name, data in (("icc_profile", header.icc_profile), ("exif", header.exif)):
                fields[name] = None if data is None else {"size": len(data)}
            fields["orientation"] = header.orientation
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
    codec = codec_for_format(header.format).name
    container = f"{header.container.upper()} file" if header.container else "raw codestream"
    variant = container if codec == "jpeg2000" else header.progression
    yield "format", ", ".join(filter(None, (formats()[header.format].title, variant)))
    origin = f", origin at {header.origin}" if any(header.origin) else ""
    yield "size", f"{header.width} x {header.height}{origin}"
    runs = (
        f"{len(list(run))} of {text}"
        for text, run in itertools.groupby(map(_describe_component, header.components))
    )
    yield "components", "; ".join(runs)
    if codec == "jpeg2000":
        yield from _wavelet_rows(header)
    if header.restart_interval:
        yield "restarts", f"every {plural(header.restart_interval, 'MCU')}"
    if header.colour_space:
        extras = f", {header.channels} channels from a palette" * header.has_palette
        extras += ", with an ICC profile" * (header.icc_profile is not None and header.colour_space != "ICC")
        yield "colour", header.colour_space + extras + ", with alpha" * header.has_alpha
    if header.exif is not None:
        yield "Exif", f"orientation {header.orientation}"
    if header.boxes:
        yield (
            "segments" if codec == "jpeg" else "other boxes",
            ", ".join(ascii(box.type) for box in header.boxes),
        )


def _wavelet_rows(header: ib.image.ImageInfo) -> Iterator[tuple[str, str]]:
    wavelet = "reversible 5/3" if header.reversible else "irreversible 9/7"
    yield "transform", wavelet + (", with the colour transform" if header.colour_transform else "")
    yield "levels", str(header.levels)
    yield "tiles", f"{header.tiles} of {_format_pair(header.tile_size)}"
    yield "code-blocks", _format_pair(header.block_size)
    yield "progression", header.progression
    yield "layers", str(header.layers)


def _describe_component(component: ib.image.ComponentInfo) -> str:
    subsampling = (
        "" if component.subsampling == (1, 1) else f", subsampled {_format_pair(component.subsampling)}"
    )
    return f"{component.bits}-bit {'signed' if component.signed else 'unsigned'}{subsampling}"


def _format_pair(pair: tuple[float, float]) -> str:
    return f"{pair[0]:.10g} x {pair[1]:.10g}"
