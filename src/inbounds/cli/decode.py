"""The `inbounds decode` command."""

from pathlib import Path
from typing import Annotated

import typer

from inbounds.cli.devices import DeviceOption, choose_device
from inbounds.cli.messages import print_results
from inbounds.convert.decoding import Selection, Values, decode_files
from inbounds.convert.writers import OutputFormat, format_of
from inbounds.fileio.errors import UsageError
from inbounds.fileio.inputs import Location, as_locations, refuse_urls
from inbounds.fileio.output_paths import names_folder
from inbounds.image.io.urls import file_name


def decode(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE", help="JPEG, JPEG 2000, HTJ2K, JPEG-LS, PNG, DICOM or TIFF files, by path or URL."
        ),
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A .png, .tif, .tiff or .npy file; with --format, a folder."
        ),
    ],
    format: Annotated[
        OutputFormat | None,
        typer.Option(
            "--format",
            "-f",
            case_sensitive=False,
            metavar="|".join(OutputFormat),
            help="The format of the files in a folder.",
        ),
    ] = None,
    device: DeviceOption = "auto",
    reduce: Annotated[int, typer.Option(min=0, metavar="N", help="Halve the size N times.")] = 0,
    region: Annotated[
        str | None,
        typer.Option(metavar="Y0,X0,Y1,X1", help="Decode only these pixels, counted at full size."),
    ] = None,
    layers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Decode only the first N quality layers.")
    ] = None,
    frame: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Decode this DICOM frame or TIFF page, counted from 0."),
    ] = None,
    values: Annotated[
        Values | None,
        typer.Option(
            case_sensitive=False,
            metavar="|".join(Values),
            help="The values of a DICOM, TIFF or PNG file. By default, display for PNG output, else decoded.",
        ),
    ] = None,
    pixels_only: Annotated[
        bool,
        typer.Option("--pixels-only", help="Write the first image's samples, unscaled, and no metadata."),
    ] = False,
) -> None:
    """Decode images to PNG, TIFF or NumPy files, with the metadata that the format can hold.

    PNG keeps Exif, including any GPS position, unless --region or --pixels-only is given. A file is refused
    if the output would lose a further image, or would be shown turned or in other colours. Other metadata
    that the output lacks is listed. Samples of a depth that the format lacks are scaled, so that white stays
    white, but TIFF keeps the values of those deeper than 8 bits.

    A TIFF file is read if its tiles or strips are in JPEG, JPEG 2000, LZW, Deflate, Zstd or PackBits. One
    that is uncompressed, or has packed samples or 64-bit integers, is refused.

    A .npy file holds exactly what inbounds.image.decode returns. Its samples are never scaled, and a profile
    or an orientation that it lacks is listed.

    A DICOM file becomes a PNG file of 8 bits that shows it as a viewer would. No element of a DICOM file is
    written to any output, but for a colour profile.

    The decoded values of a DICOM or TIFF file have its palette applied, and are inverted if its least value
    is white. Stored and rescaled values are never inverted: TIFF marks them as MinIsWhite, and PNG cannot.

    An existing output is replaced, unless it is one of the inputs. A file that fails is reported, the others
    are still written, and the exit status is 1.
    """
    refuse_urls([output])
    box = None if region is None else _parse_region(region)
    format, output_paths = _choose_output_paths(sources := as_locations(files), output, format)
    if values is None:
        values = Values.DISPLAY if format is OutputFormat.PNG and not pixels_only else Values.DECODED
    frame = 0 if frame is None and pixels_only else frame
    stored, rescale, display = values is Values.STORED, values is Values.RESCALED, values is Values.DISPLAY
    selection = Selection(reduce, box, layers, frame, stored, rescale, display)
    device = choose_device(device)
    print_results(
        "decoded", device, decode_files(sources, output_paths, format, device, selection, pixels_only)
    )


def _parse_region(text: str) -> tuple[int, ...]:
    edges = tuple(int(edge) if edge.strip().isdecimal() else -1 for edge in text.split(","))
    if len(edges) != 4 or not (0 <= edges[0] < edges[2] < 1 << 32 and 0 <= edges[1] < edges[3] < 1 << 32):
        raise UsageError(f"--region must be four numbers Y0,X0,Y1,X1 with Y0 < Y1 and X0 < X1, not {text}")
    return edges


def _choose_output_paths(
    files: list[Location], output: str, format: OutputFormat | None
) -> tuple[OutputFormat, list[Path]]:
    """Return the format and each file's output. OUT means the same for one input as for many.

    A wildcard may match either, so the number of inputs never decides whether OUT is a folder.
    """
    if not output:
        raise UsageError("the output's name is empty")
    if names_folder(output) or (named := format_of(Path(output))) is None:
        if format is None:
            raise UsageError(
                f"cannot tell which format to write to {output}: name a .png, .tif, .tiff or .npy file, "
                "or give --format png, tiff or npy to fill a folder"
            )
        return format, [Path(output, f"{_stem(file)}.{format}") for file in files]
    if len(files) > 1:
        raise UsageError(
            f"{len(files)} images do not fit in the one file {output}; give a folder and --format {named}"
        )
    if format not in (None, named):
        raise UsageError(f"--format {format} does not match the name {output}")
    return named, [Path(output)]


def _stem(location: Location) -> str:
    """Return a name without its extension. A number is none: DICOM files are often named by their UIDs."""
    path = location if isinstance(location, Path) else Path(file_name(location))
    return path.name if path.suffix[1:].isdecimal() else path.stem
