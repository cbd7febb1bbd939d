"""Hands files of the formats that inbounds lacks to Pillow, if the loader is asked to."""

import io
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import inbounds as ib
from inbounds import image
from inbounds.image.core.error_codes import CommonError, cause_of
from inbounds.image.core.registry import CONTAINERS, classify, codec_for_head
from inbounds.image.core.sniff import FAILED_DOWNLOADS, HEAD_SIZE, FileType, file_type
from inbounds.image.exif import exif_with
from inbounds.image.io.inputs import InputFiles
from inbounds.plugins.loader.batches import Reading

_FORMATS = "WEBP", "GIF", "BMP", "PPM", "AVIF", "HEIF", "JXL", "ICO", "PCX", "PSD", "QOI", "SGI", "DDS", "TGA"
"""Pillow may try only these. Of its others, some start a program, as EPS does, and some are not pictures."""
_KNOWN = FileType.GIF, FileType.WEBP, FileType.BMP, FileType.PNM, FileType.HEIF, FileType.JPEG_XL
_PNG_MODES, _TIFF_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"), ("I", "F")
_ORIENTATION_TAG = 0x0112
_TAR_MAGIC = slice(257, 262)
_ADVICE = '`fallback="pillow"` hands such files to Pillow, and counts them'


def _foreign_type(contents: Any) -> FileType | None:
    """Return the type of a file if it may be a picture, but no codec or container of ours takes it."""
    found = file_type(head := bytes(contents[:HEAD_SIZE]))
    return None if codec_for_head(head) or found in CONTAINERS or found in FAILED_DOWNLOADS else found


def with_advice(error: image.DecodeError, contents: Any) -> image.DecodeError:
    """Say what a file of no format of ours is, and which option would read it."""
    found = _foreign_type(contents) if error.kind == "unsupported" else None
    if found is None:
        return error
    if bytes(contents[_TAR_MAGIC]) == b"ustar":
        cause = "this is a tar archive: give the loader `Shards(paths)`"
    elif found is FileType.GZIP:
        cause = "this is a gzip file: for tar archives, give the loader `Shards(paths)`"
    elif found is FileType.NPY:
        cause = "this is a NumPy file, which the loader does not read: save it as TIFF, which holds any type"
    elif found in _KNOWN:
        cause = f"this is {found.value}, which inbounds lacks; {_ADVICE}"
    elif found is FileType.UNKNOWN:
        cause = f"{error.cause}; if it is another picture, {_ADVICE}"
    else:
        return error
    return image.DecodeError(error.kind, cause, None)


def convert(files: InputFiles, failures: dict[int, Any], reading: Reading) -> list[str]:
    """Replace each foreign file by an uncompressed one of the same samples. Return their formats."""
    is_foreign, names = np.ones(len(files.contents), bool), list[str]()
    for _, members in classify(files, None):
        is_foreign[slice(None) if members is None else members] = False
    positions = [each for each in is_foreign.nonzero()[0].tolist() if _foreign_type(files.contents[each])]
    if not positions:
        return names
    with ThreadPoolExecutor(ib.settings.cpu_threads, "inbounds-pillow") as pool:
        futures = {each: pool.submit(_converted, files, each, reading) for each in positions}
    files.contents, files.are_bytes = list(files.contents), False
    for position, future in futures.items():
        files.sparse.pop(position, None)
        try:
            files.contents[position], name = future.result()
            names.append(name)
        except image.DecodeError as error:
            files.contents[position], failures[position] = b"", error
    return names


def _converted(files: InputFiles, position: int, reading: Reading) -> tuple[bytes, str]:
    """Return a file's first frame, with its palette and orientation, and the name of its format."""
    from PIL import Image

    Image.init()
    formats, limits = [each for each in _FORMATS if each in Image.OPEN], reading.limits
    try:
        with files.source(position).as_file() as file, Image.open(file, formats=formats) as picture:
            sample_bytes = 4 if picture.mode in _TIFF_MODES else len(picture.getbands())
            if picture.width * picture.height * sample_bytes > limits.decoded_bytes:
                raise image.DecodeError("unsupported", cause_of(CommonError.IMAGE_SIZE, limits), None)
            if reading.keeps_values and picture.format == "PPM":
                _leave_unscaled(picture)
            return _saved(picture), str(picture.format)
    except Image.UnidentifiedImageError:
        raise image.DecodeError(
            "unsupported", "neither inbounds nor Pillow knows this format", None
        ) from None
    except (image.DecodeError, MemoryError):
        raise
    except Exception as error:  # Pillow's readers raise errors of many types for a damaged file.
        raise image.DecodeError("damaged", f"Pillow cannot decode it: {error}", None) from None


def _leave_unscaled(picture: Any) -> None:
    """Pillow scales samples from the maxval in its decoder's arguments to 8 bits, or to 16 for grey."""
    tile = picture.tile[0]
    if tile[0] in ("ppm", "ppm_plain") and picture.mode != "1":
        mode, maxval = tile[3]
        if picture.mode == "I" or maxval < 256:
            picture.tile = [tile._replace(args=(mode, 65535 if picture.mode == "I" else 255))]


def _saved(picture: Any) -> bytes:
    picture.load()
    orientation, file = picture.getexif().get(_ORIENTATION_TAG), io.BytesIO()
    # Pillow widens 16 bits, which would change the scale.
    if picture.mode == "I" and picture.format == "PPM":
        picture = picture.convert("I;16")
    if picture.mode in _TIFF_MODES:
        picture.save(file, "TIFF")
    else:
        exif = exif_with(int(orientation)) if orientation in range(2, 9) else b""
        if picture.mode not in _PNG_MODES:
            picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
        picture.save(file, "PNG", compress_level=0, exif=exif, icc_profile=None)
    return file.getvalue()
