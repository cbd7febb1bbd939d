"""The `inbounds encode` command."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from inbounds.cli.devices import DeviceOption, choose_device
from inbounds.cli.messages import print_results
from inbounds.convert.encoding import encode_files
from inbounds.fileio.errors import UsageError
from inbounds.fileio.inputs import refuse_urls
from inbounds.fileio.output_paths import names_folder
from inbounds.image.core.registry import encoders, formats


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
            metavar="FILE",
            readable=False,
            help="PNG, TIFF, PGM, PPM, .npy, JPEG, JPEG-LS or JPEG 2000 files.",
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
        str | None,
        typer.Option(
            "--format",
            "-f",
            metavar="|".join(encoders()),
            help="The format to write, if OUT does not name it.",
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

    Grey PNG of 1, 2 or 4 bits keeps its depth and its stored values, which decode would scale to 8 bits.

    An existing output is replaced, unless it is one of the inputs. A file that fails is reported, the others
    are still written, and the exit status is 1.
    """
    refuse_urls([*files, output])
    format, container, output_paths = _choose_output_paths(
        files, output, format and format.lower(), bool(raw)
    )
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
    print_results("encoded", device, encode_files(files, output_paths, format, device, options, pixels_only))


def _parse_size(name: str, text: str) -> tuple[int, ...]:
    sides = text.split(",")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise UsageError(f"--{name} must be a number, or a height and a width such as 32,128, not {text}")
    return int(sides[0]), int(sides[-1])


def _choose_output_paths(
    files: list[Path], output: str, format: str | None, is_raw: bool
) -> tuple[str, str | None, list[Path]]:
    """Return the format, its `container` option, and each file's output."""
    suffixes = {name: formats()[name].output_suffixes or {f".{name}": None} for name in encoders()}
    suffix, choices = Path(output).suffix.lower(), ", ".join(suffixes)
    # A suffix that several formats have means the one that lists it earliest.
    ranks = {name: list(own).index(suffix) for name, own in suffixes.items() if suffix in own}
    if not output:
        raise UsageError("the output's name is empty")
    if format is not None and format not in suffixes:
        raise UsageError(f"--format must be one of {choices}, not {format!r}")
    if names_folder(output) or not ranks:
        if format is None:
            known = ", ".join(sorted({each for own in suffixes.values() for each in own}))
            raise UsageError(
                f"cannot tell which format to write to {output}: name a file that ends in one of {known}, "
                f"or give --format with one of {choices} to fill a folder"
            )
        fitting = [each for each, container in suffixes[format].items() if (container == "raw") == is_raw]
        suffix = [*fitting, *suffixes[format]][0]
        output_paths = [Path(output, file.stem + suffix) for file in files]
    elif len(files) > 1:
        raise UsageError(
            f"{len(files)} images do not fit in the one file {output}; give a folder and --format"
        )
    else:
        format, output_paths = format or min(ranks, key=ranks.__getitem__), [Path(output)]
    if suffix not in suffixes[format]:
        raise UsageError(f"--format {format} does not match the name {output_paths[0]}")
    if is_raw and suffixes[format][suffix] != "raw":
        raise UsageError(f"--raw does not match the name {output_paths[0]}")
    return format, suffixes[format][suffix], output_paths
