"""The `inbounds encode` command."""

import enum
import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from inbounds.cli.devices import DeviceOption, choose_device
from inbounds.cli.messages import print_results
from inbounds.convert.encoding import encode_files
from inbounds.fileio.errors import UsageError
from inbounds.fileio.output_paths import names_folder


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
    format: Annotated[
        Codec | None,
        typer.Option(
            "--format", "-f", case_sensitive=False, help="The format to write, if OUT does not name it."
        ),
    ] = None,
    device: DeviceOption = "auto",
    bits: Annotated[
        int | None, typer.Option(metavar="N", help="The bits in a sample, if not those that the file gives.")
    ] = None,
    pixels_only: Annotated[
        bool, typer.Option("--pixels-only", help="Write the first image's samples and no metadata.")
    ] = False,
    bpp: Annotated[float | None, _j2k("X", "Be lossy, with at most this many bits a pixel.")] = None,
    psnr: Annotated[float | None, _j2k("DB", "Be lossy, with at least this PSNR.")] = None,
    step: Annotated[float | None, _j2k("X", "Be lossy, quantising by this fraction of the range.")] = None,
    layers: Annotated[int | None, _j2k("N", "The number of quality layers; not for HTJ2K.")] = None,
    levels: Annotated[int | None, _j2k("N", "The number of wavelet levels: 5 by default.")] = None,
    tile: Annotated[str | None, _j2k("H[,W]", "The size of a tile: the whole image by default.")] = None,
    block: Annotated[str | None, _j2k("H[,W]", "The size of a code-block: 64 by default.")] = None,
    precincts: Annotated[str | None, _j2k("H[,W]", "The size of a precinct.")] = None,
    progression: Annotated[
        str | None, _j2k("ORDER", "The packet order: LRCP, RLCP, RPCL, PCRL or CPRL.")
    ] = None,
    tlm: Annotated[bool | None, _j2k("", "Write TLM markers, which list the lengths of the tiles.")] = None,
    plt: Annotated[bool | None, _j2k("", "Write PLT markers, which list the lengths of the packets.")] = None,
    raw: Annotated[bool | None, _j2k("", "Fill a folder with bare codestreams.")] = None,
    quality: Annotated[int | None, _jpeg("N", "The quality, from 1 to 100: 75 by default.")] = None,
    subsampling: Annotated[
        str | None, _jpeg("444|422|420", "The chroma subsampling: 420 by default.")
    ] = None,
    optimize: Annotated[bool | None, _jpeg("", "Make Huffman tables for each image.")] = None,
    restart_interval: Annotated[int | None, _jpeg("N", "The number of MCUs between restart markers.")] = None,
) -> None:
    """Encode images as HTJ2K, JPEG 2000 or JPEG, with the metadata that the format can hold.

    HTJ2K and JPEG 2000 are lossless by default. Exif is kept, including any GPS position, unless
    --pixels-only is given. A file is refused if the output would lose a page or a frame, or would be shown
    turned or in other colours. Other metadata that the output lacks is listed.

    An existing output is replaced, unless it is one of the inputs. A file that fails is reported, the others
    are still written, and the exit status is 1.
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
    device = choose_device(device)
    print_results("encoded", device, encode_files(files, targets, codec.value, device, options, pixels_only))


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
