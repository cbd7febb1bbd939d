"""Decodes files to pictures in host memory."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.convert.metadata import coded
from inbounds.convert.metadata.record import Item, Metadata
from inbounds.convert.writers import Picture
from inbounds.fileio.batching import map_in_batches
from inbounds.fileio.inputs import read_input
from inbounds.image.core.sniff import FileType, file_type_at
from inbounds.image.io.files import open_regular
from inbounds.image.pixels.cmyk import Inks, inks_of

_HEAD_BYTES = 1 << 20  # Besides its profile, no JP2 file has more before the end of its header box.
_OF_ANY_PART = {Item.PROFILE, Item.ORIENTATION, Item.PREMULTIPLIED, Item.DENSITY, Item.COMMENTS}
"""The rest may hold a thumbnail of what was cut off, or coordinates that no longer fit."""


class Part(NamedTuple):
    """What is wanted of each image."""

    reduce: int = 0
    regions: tuple[int, ...] | None = None
    layers: int | None = None


class _File(NamedTuple):
    data: bytes | Path
    inks: Inks
    depths: tuple[int, ...]
    metadata: Metadata


def decode_files(paths: Iterable[Path], device: str, part: Part) -> Iterator[Picture | Exception]:
    return map_in_batches(paths, functools.partial(_read, part), functools.partial(_decode, device, part))


def _read(part: Part, path: Path) -> tuple[_File, int]:
    """A file's bytes, and the memory that they and their pixels take: a tiny file can hold a vast image.

    If only a part of a JPEG 2000 image is wanted, the decoder gets the path, and reads what it needs.
    """
    is_sparse = part != Part() and path.is_file() and file_type_at(path) is not FileType.JPEG
    data = path if is_sparse else read_input(path)
    header = ib.image.info(data)
    if isinstance(data, bytes):
        head, size = data, len(data)
    else:
        with open_regular(path) as file:
            head, size = file.read(_HEAD_BYTES + len(header.icc_profile or b"")), path.stat().st_size
    metadata = _of_part(coded.read(head, header, not is_sparse), part)
    samples = header.width * header.height * header.channels >> 2 * part.reduce
    inks = inks_of(header)
    return _File(data, inks, coded.depths_of(head, header), metadata), size + samples * -(-header.bits // 8)


def _of_part(metadata: Metadata, part: Part) -> Metadata:
    if density := metadata.density:
        scale = 0.5**part.reduce if density.is_per_inch else 1
        metadata.density = density._replace(across=density.across * scale, down=density.down * scale)
    if part.regions:
        metadata.minor += [item.value for item in metadata.items() if item not in _OF_ANY_PART]
        metadata.exif, metadata.xmp = metadata.exif_for(_OF_ANY_PART), b""
        metadata.segments, metadata.boxes = [], []
    if (part.regions or part.reduce) and metadata.geotiff_tags:
        metadata.minor.append(Item.GEOREFERENCING.value)
        metadata.geotiff_tags = []
    return metadata


def _decode(device: str, part: Part, files: list[_File]) -> list[Picture | Exception]:
    images = ib.image.decode_batch([file.data for file in files], device, "return", **part._asdict())
    return [
        image if isinstance(image, Exception) else Picture(np.asarray(image.numpy()), *file[1:])
        for file, image in zip(files, images, strict=True)
    ]
