"""Helpers for the tests of the loader."""

import io
import tarfile

import numpy as np
from PIL import Image


def saved(pixels, kind="PNG", orientation=None, palette=False, byte_order=">", **options):
    picture = Image.fromarray(pixels)
    if palette:
        picture.putpalette(np.random.default_rng(0).bytes(768))
    if orientation:
        exif = options["exif"] = Image.Exif()
        exif.endian, exif[0x010F], exif[0x0112] = byte_order, "maker", orientation
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tar(members, mode="w", format=tarfile.USTAR_FORMAT, **attributes):
    """An archive of pairs of a name and its bytes, or of a name and the attributes of an empty member."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, format=format) as archive:
        for name, data in members:
            own, data = ({}, data) if isinstance(data, bytes) else (data, b"")
            info = tarfile.TarInfo(name)
            for key, value in {"size": len(data), **attributes, **own}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()
