"""`open_slide` and `open_tiff`, which choose the container of a `Slide`."""

import os
from typing import Any, cast

from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.image.containers.slide import Slide, checked_series
from inbounds.image.containers.tiff.image import TiffImage
from inbounds.image.containers.tiled import TiledImage
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Color
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.sniff import HEAD_SIZE, FileType, describe_mistake, file_type
from inbounds.image.io.source import ByteSource, Seekable, open_source
from inbounds.image.io.urls import StorageOptions, as_url, file_name, is_url, with_options

_OPEN_DICOM = ".containers.dicom.slides.image:open_dicom_slide"
_OTHER_SLIDES = {
    ".czi": "Zeiss CZI",
    ".isyntax": "Philips iSyntax",
    ".mrxs": "MIRAX",
    ".svslide": "Sakura",
    ".vms": "Hamamatsu VMS",
    ".vmu": "Hamamatsu VMU",
}
"""These go by their names, since some look like other files: a MIRAX slide's is a JPEG preview."""


def open_tiff(
    path: Seekable,
    series: int | str = 0,
    *,
    color: Color = None,
    partial: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> Slide:
    """Open a slide or any other TIFF file. Only directories are read.

    `series` is the number or the name of one of the file's images, such as "Macro". `color` and `partial`
    hold for every read that does not give its own. `storage_options` go to fsspec, if the path is a URL.
    """
    return Slide(with_options([path], storage_options)[0], series, limits, color, partial)


def open_slide(
    source: Seekable,
    series: int | str = 0,
    *,
    color: Color = None,
    partial: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> Slide:
    """Open a slide or another large image, whatever its container. The options are those of `open_tiff`.

    A DICOM slide is given by its folder or by any of its files.
    """
    series, override = checked_series(series, limits), arguments.as_color(color)
    if isinstance(source, str) and is_url(source):
        source = as_url(source, storage_options)
    try:
        opened = open_source(source, "a slide")
    except IsADirectoryError:
        folder = source if isinstance(source, str) else os.fsdecode(cast(Any, source))
    else:
        try:
            return Slide(
                _open_image(opened, series, limits, override, partial), series, limits, color, partial
            )
        except BaseException:
            opened.close()
            raise
    return Slide(load(_OPEN_DICOM)(folder, series, limits, override, partial), series, limits, color, partial)


def _open_image(
    source: ByteSource, series: int | str, limits: Limits, color: ColorOverride, partial: bool
) -> TiledImage:
    """Choose the container by the file's first bytes."""
    found = file_type(source.read(0, HEAD_SIZE))
    if found in (FileType.TIFF, FileType.EMPTY):
        return TiffImage(source, series, limits, color, partial)
    if found is FileType.DICOM:
        return cast(TiledImage, load(_OPEN_DICOM)(source, series, limits, color, partial))
    if found in (FileType.JP2, FileType.CODESTREAM):
        return cast(TiledImage, load(".containers.jp2:Jp2Image")(source, series, limits, color, partial))
    if other := _OTHER_SLIDES.get(os.path.splitext(file_name(source.name or ""))[1].lower()):
        cause = f"{other} slides are not read; convert it to TIFF or DICOM"
    elif found is FileType.UNKNOWN:
        cause = "this is not a TIFF, DICOM or JPEG 2000 file"
    else:
        cause = describe_mistake(found)
    raise DecodeError("unsupported", cause, 0, source.name)
