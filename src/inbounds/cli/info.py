"""The `inbounds info` command."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

import inbounds as ib
from inbounds.batching.errors import printable
from inbounds.cli.messages import plural, print_error
from inbounds.cli.slide_info import describe_slide, slide_rows
from inbounds.fileio.errors import FILE_ERRORS, describe_error
from inbounds.fileio.inputs import Location, as_locations, name_of, open_urls, read_input
from inbounds.image.core.registry import codec_for_format
from inbounds.image.io.urls import Url

_SERIES_FIELDS = "uid", "number", "description", "part", "modality", "shape"
_PARTS = {"jpeg": "segments", "jpegls": "segments", "png": "chunks"}


def info(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE",
            help="JPEG, JPEG 2000, HTJ2K, JPEG-LS, PNG, DICOM or TIFF files, or folders of DICOM files. "
            "Each is a path or a URL.",
        ),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list with an object for each file.")
    ] = False,
) -> None:
    """Describe images from their headers, without decoding them.

    For a folder, list the DICOM series in it and in its subfolders. For a slide, or any file of one, also
    give its levels, its scale and its associated images.

    A file that cannot be read is reported, also if it is in a folder, and the exit status is 1. In JSON, it
    has an object of its own, with an "error".
    """
    records: list[dict[str, Any]] = []
    source_of = open_urls(locations := as_locations(files), wants_whole=False)
    for path in locations:
        bad: Sequence[Exception] = ()
        try:
            with contextlib.suppress(IsADirectoryError):
                data = (
                    source_of(path) if isinstance(path, Url) else path if path.is_file() else read_input(path)
                )
                records.append(_report(path, *_describe_file(data), as_json))
                continue
            from inbounds.convert.dicom_folder import survey_folder  # A file needs none of its imports.

            found, bad = survey_folder(path)
            records += [_report(path, *_describe_series(found), as_json)] if found else []
        except FILE_ERRORS as error:
            bad = [error]
        for each in bad:
            name = name_of(getattr(each, "filename", None) or path)
            print_error(each, name)
            records.append({"file": name, "error": describe_error(each)})
    if as_json:
        typer.echo(json.dumps(records, indent=2))
    if any("error" in record for record in records):
        raise typer.Exit(1)


def _report(path: Location, fields: dict[str, Any], lines: list[str], as_json: bool) -> dict[str, Any]:
    """Print a description unless JSON is wanted, and return its object for JSON."""
    if not as_json:  # Names and descriptions are the users' own text, which a terminal must not obey.
        typer.echo("\n".join(map(printable, [name_of(path), *(f"  {line}" for line in lines)])))
    return {"file": name_of(path), **fields}


def _describe_file(data: Any) -> tuple[dict[str, Any], list[str]]:
    """Return a file's description for JSON, and as lines of text."""
    header = ib.image.info(data)
    fields = {name: value for name, value in dataclasses.asdict(header).items() if name[0] != "_"}
    fields |= {"bits": header.bits, "signed": header.signed}
    for name, part in (("icc_profile", header.icc_profile), ("exif", header.exif)):
        fields[name] = None if part is None else {"size": len(part)}
    fields["orientation"] = header.orientation
    fields["boxes"] = [{"type": b.type, "offset": b.offset, "size": len(b.data)} for b in header.boxes]
    rows = list(_rows(header))
    if header.format in ("dicom", "tiff") and (slide := describe_slide(data)):
        fields["slide"] = slide
        rows += slide_rows(slide)
    return fields, [f"{name:12}{text}" for name, text in rows]


def _describe_series(found: list[ib.image.Series]) -> tuple[dict[str, Any], list[str]]:
    """Return a folder's DICOM series for JSON, and as lines of a table."""
    rows: list[tuple[str, ...]] = [("number", "modality", "shape", "files", "description", "UID")]
    for series in found:
        number, shape = "" if series.number is None else series.number, " x ".join(map(str, series.shape))
        description = ", ".join(filter(None, (series.description, series.part)))
        cells = number, series.modality, shape, f"{len(series.files):,}", description, series.uid
        rows.append(tuple(printable(cell or "-") for cell in map(str, cells)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    fields = [
        {**{name: getattr(each, name) for name in _SERIES_FIELDS}, "files": list(map(name_of, each.files))}
        for each in found
    ]
    slides = []
    for uid, file in {each.uid: each.files[0] for each in found if each.modality == "SM"}.items():
        if slide := describe_slide(file):
            slides.append({"uid": uid, **slide})
            lines += ["", *(f"{name:12}{text}" for name, text in (*slide_rows(slide), ("UID", uid)))]
    return {"series": fields} | ({"slides": slides} if slides else {}), lines


def _rows(header: ib.image.ImageInfo) -> Iterator[tuple[str, str]]:
    codec = codec_for_format(header.format)
    container = f"{header.container.upper()} file" if header.container else "raw codestream"
    variant = container if codec.name == "jpeg2000" else header.compression or header.progression
    title = next(each.title for each in codec.formats if each.name == header.format)
    yield "format", ", ".join(filter(None, (title, variant)))
    origin = f", origin at {header.origin}" if any(header.origin) else ""
    yield "size", f"{header.width} x {header.height}{origin}"
    if header.frames > 1:
        yield "frames", f"{header.frames:,}"
    components = (_describe_component(each, header.is_float) for each in header.components)
    runs = (f"{len(list(run))} of {text}" for text, run in itertools.groupby(components))
    yield "components", "; ".join(runs)
    if codec.name == "jpeg2000":
        yield from _wavelet_rows(header)
    elif codec.name == "tiff":
        yield "levels", str(header.levels)
        yield "tiles", f"{header.tiles} of {_format_pair(header.tile_size)}"
    if header.compression and not header.reversible:
        yield "coding", "may be lossy"
    if codec.name == "jpegls":
        yield "coding", "lossless" if header.reversible else "near-lossless"
    if header.restart_interval:
        unit = "row" if codec.name == "jpegls" else "MCU"
        yield "restarts", f"every {plural(header.restart_interval, unit)}"
    if header.colour_space:
        extras = f", {header.channels} channels from a palette" * header.has_palette
        extras += ", with an ICC profile" * (header.icc_profile is not None and header.colour_space != "ICC")
        yield "colour", header.colour_space + extras + ", with alpha" * header.has_alpha
    if header.exif is not None:
        yield "Exif", f"orientation {header.orientation}"
    if header.boxes:
        yield _PARTS.get(codec.name, "other boxes"), ", ".join(ascii(box.type) for box in header.boxes)


def _wavelet_rows(header: ib.image.ImageInfo) -> Iterator[tuple[str, str]]:
    wavelet = "reversible 5/3" if header.reversible else "irreversible 9/7"
    yield "transform", wavelet + (", with the colour transform" if header.colour_transform else "")
    yield "levels", str(header.levels)
    yield "tiles", f"{header.tiles} of {_format_pair(header.tile_size)}"
    yield "code-blocks", _format_pair(header.block_size)
    yield "progression", header.progression
    yield "layers", str(header.layers)


def _describe_component(component: ib.image.ComponentInfo, is_float: bool) -> str:
    subsampling = (
        "" if component.subsampling == (1, 1) else f", subsampled {_format_pair(component.subsampling)}"
    )
    kind = "float" if is_float else "signed" if component.signed else "unsigned"
    return f"{component.bits}-bit {kind}{subsampling}"


def _format_pair(pair: tuple[float, float]) -> str:
    return f"{pair[0]:.10g} x {pair[1]:.10g}"
