"""`inbounds encode`."""

import enum
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

import numpy as np
import typer
from numpy.typing import NDArray

import inbounds as ib
from inbounds.cli.devices import DeviceOption, choose_device
from inbounds.cli.messages import print_results
from inbounds.convert.bit_depth import scaled
from inbounds.convert.metadata import jpeg, jpeg2000
from inbounds.convert.metadata.record import Metadata
from inbounds.convert.readers import Source, read_source
from inbounds.convert.results import write_outputs
from inbounds.fileio.batching import map_in_batches
from inbounds.fileio.errors import UsageError
from inbounds.fileio.output_paths import check_targets, make_output_folder, names_folder


class Codec(enum.StrEnum):
    HTJ2K = "htj2k"
    J2K = "j2k"
    JPEG = "jpeg"


_SUFFIXES = {
    ".jph": ((Codec.HTJ2K,), "file"),
    ".jp2": ((Codec.J2K,), "file"),
    ".jpg": ((Codec.JPEG,), None),
    ".jpeg": ((Codec.JPEG,), None),
    ".jhc": ((Codec.HTJ2K,), "raw"),
    ".j2k": ((Codec.J2K, Codec.HTJ2K), "raw"),
    ".j2c": ((Codec.HTJ2K, Codec.J2K), "raw"),
}
"""The codecs that each may hold, the usual one first, and its container."""
_PROBE = np.zeros((0, 1, 1), np.uint8)


class _Encoded(NamedTuple):
    data: bytes
    left_out: str
    """The names of the metadata that it lacks."""


def _option(metavar: str, text: str, panel: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


_j2k, _jpeg = (
    functools.partial(_option, panel="HTJ2K and JPEG 2000"),
    functools.partial(_option, panel="JPEG"),
)


def encode(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE", readable=False, help="PNG, TIFF, PGM, PPM, .npy, JPEG or JPEG 2000 files."
        ),
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .jph, .jp2, .jpg, .j2c or .j2k file; with --format, a folder.",
        ),
    ],
    format: Annotated[Codec | None, typer.Option("--format", "-f", case_sensitive=False)] = None,
    device: DeviceOption = "auto",
    bits: Annotated[
        int | None, typer.Option(metavar="N", help="Of a sample, if not what the file says.")
    ] = None,
    pixels_only: Annotated[
        bool, typer.Option("--pixels-only", help="Write the first picture's samples and nothing else.")
    ] = False,
    bpp: Annotated[float | None, _j2k("X", "Lossy, at most this many bits a pixel.")] = None,
    psnr: Annotated[float | None, _j2k("DB", "Lossy, at least this quality.")] = None,
    step: Annotated[float | None, _j2k("X", "Lossy, with this fraction of the range as the step.")] = None,
    layers: Annotated[int | None, _j2k("N", "Quality layers; not for HTJ2K.")] = None,
    levels: Annotated[int | None, _j2k("N", "Of the wavelet: 5 by default.")] = None,
    tile: Annotated[str | None, _j2k("H[,W]", "The size of a tile.")] = None,
    block: Annotated[str | None, _j2k("H[,W]", "The size of a code-block: 64 by default.")] = None,
    precincts: Annotated[str | None, _j2k("H[,W]", "The size of a precinct.")] = None,
    progression: Annotated[str | None, _j2k("ORDER", "LRCP, RLCP, RPCL, PCRL or CPRL.")] = None,
    tlm: Annotated[bool | None, _j2k("", "List the lengths of the tiles.")] = None,
    plt: Annotated[bool | None, _j2k("", "List the lengths of the packets.")] = None,
    raw: Annotated[bool | None, _j2k("", "Fill a folder with bare codestreams.")] = None,
    quality: Annotated[int | None, _jpeg("N", "From 1 to 100: 75 by default.")] = None,
    subsampling: Annotated[str | None, _jpeg("444|422|420", "Of the chroma: 420 by default.")] = None,
    optimize: Annotated[bool | None, _jpeg("", "Make Huffman tables for each picture.")] = None,
    restart_interval: Annotated[int | None, _jpeg("N", "The MCUs between restart markers.")] = None,
) -> None:
    """Encode pictures as HTJ2K, JPEG 2000 or JPEG, with the metadata that the format can hold.

    HTJ2K and JPEG 2000 are lossless by default. A file is refused if the output would lose a page or a frame,
    or would be shown with other colours or turned. Other metadata that is left out is listed. A file that
    fails is reported, the others are still written, and the exit status is 1. An existing output is replaced,
    unless it is one of the inputs.
    """
    codec, container, targets = _choose_targets(files, output, format, bool(raw))
    sizes = {"tile": tile, "block": block, "precincts": precincts}
    given: dict[str, Any] = {
        "bits": bits,
        "bpp": bpp,
        "psnr": psnr,
        "step": step,
        "layers": layers,
        "levels": levels,
    }
    given |= {"progression": progression, "tlm": tlm, "plt": plt, "container": container, "quality": quality}
    given |= {"subsampling": subsampling, "optimize": optimize, "restart_interval": restart_interval}
    options = {name: value for name, value in given.items() if value is not None}
    options |= {name: _parse_size(name, text) for name, text in sizes.items() if text is not None}
    try:
        ib.image.encode_batch(_PROBE, codec.value, **options)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    check_targets(files, targets)
    device = choose_device(device)
    make_output_folder(targets[0].parent, files)
    outcomes = _encode_files(files, codec, device, options, pixels_only)
    print_results("encoded", device, write_outputs(files, targets, outcomes, _write))


def _write(file: BinaryIO, encoded: _Encoded) -> str:
    file.write(encoded.data)
    return encoded.left_out


def _parse_size(name: str, text: str) -> tuple[int, ...]:
    sides = text.split(",")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise UsageError(f"--{name} must be a number, or a height and a width such as 32,128, not {text}")
    return int(sides[0]), int(sides[-1])


def _choose_targets(
    files: list[Path], output: str, codec: Codec | None, is_raw: bool
) -> tuple[Codec, str | None, list[Path]]:
    suffix = Path(output).suffix.lower()
    if not output:
        raise UsageError("the output's name is empty")
    if names_folder(output) or suffix not in _SUFFIXES:
        if codec is None:
            raise UsageError(
                f"cannot tell which format to write to {output}: name a .jph, .jp2, .jpg, .j2c or .j2k file, "
                "or give --format htj2k, j2k or jpeg to fill a folder"
            )
        usual = {Codec.HTJ2K: (".jph", ".j2c"), Codec.J2K: (".jp2", ".j2k"), Codec.JPEG: (".jpg", ".jpg")}
        suffix = usual[codec][is_raw]
        targets = [Path(output, file.stem + suffix) for file in files]
    elif len(files) > 1:
        raise UsageError(
            f"{len(files)} images do not fit in the one file {output}; give a folder and --format"
        )
    else:
        targets = [Path(output)]
    codecs, container = _SUFFIXES[suffix]
    if codec not in (None, *codecs):
        raise UsageError(f"--format {codec} does not match the name {targets[0]}")
    if is_raw and container != "raw":
        raise UsageError(f"--raw does not match the name {targets[0]}")
    return codec or codecs[0], container, targets


def _encode_files(
    paths: list[Path], codec: Codec, device: str, options: dict[str, Any], pixels_only: bool
) -> Iterator[_Encoded | Exception]:
    is_raw = options.get("container") == "raw"

    def read(path: Path) -> tuple[tuple[Source, str], int]:
        pixels, bits, metadata = read_source(path)
        held = jpeg.held(metadata) if codec is Codec.JPEG else set() if is_raw else jpeg2000.HELD
        left_out = "" if pixels_only else metadata.left_out(held)
        if codec is Codec.JPEG and bits and bits < 8 and pixels.dtype.kind != "i" and "bits" not in options:
            pixels, bits = scaled(pixels, [bits] * _channels(pixels), 8), 8
        metadata = Metadata(extras=metadata.extras) if pixels_only else metadata
        return (Source(pixels, bits, metadata), left_out), 2 * pixels.nbytes

    def with_metadata(file: bytes, source: Source) -> bytes:
        if codec is Codec.JPEG:
            return jpeg.written(file, source.metadata)
        return file if is_raw else jpeg2000.written(file, source.metadata, _channels(source.pixels))

    def encode_some(items: list[tuple[Source, str]]) -> list[_Encoded]:
        files: list[bytes] = []
        for bits, alike in itertools.groupby((source for source, _ in items), lambda source: source.bits):
            pictures = [ib.to_device(source.pixels, device) for source in alike]
            files += ib.image.encode_batch(pictures, codec.value, **{"bits": bits, **options})
        pairs = zip(files, items, strict=True)
        return [_Encoded(with_metadata(file, source), left_out) for file, (source, left_out) in pairs]

    return map_in_batches(paths, read, encode_some)


def _channels(pixels: NDArray[Any]) -> int:
    return int(pixels.shape[2]) if pixels.ndim > 2 else 1
