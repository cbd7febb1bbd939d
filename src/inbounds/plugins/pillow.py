"""Lets Pillow open and save HTJ2K, once `enable` is called."""

import contextlib
import os
import warnings
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, Jpeg2KImagePlugin

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg2000.encoder import metadata_boxes
from inbounds.image.codecs.jpeg2000.jp2 import top_boxes
from inbounds.image.core.extras import require
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, SIGNATURE_BOX
from inbounds.image.exif import XMP_UUID
from inbounds.image.metadata import PROFILE_SPACE
from inbounds.image.pixels.cmyk import CmykPolarity, cmyk_polarity

require("pillow", "`inbounds.plugins.pillow`")

__all__ = ["disable", "enable"]

FORMAT = "HTJ2K"

_EXTENSIONS = ".jph", ".jhc"
_BARE_EXTENSIONS = ".jhc", ".j2c", ".j2k", ".jpc"
_SIGNATURES = CODESTREAM_SIGNATURE, SIGNATURE_BOX
_PART_15 = 0x40  # HTJ2K sets this bit in the first byte of Rsiz.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_WRITTEN_MODES = *_MODES.values(), "I;16", "I;16L", "I;16B"
_OPTIONS = "step", "bpp", "psnr", "levels", "tile", "block", "precincts", "progression", "tlm", "plt"
_METADATA = "icc_profile", "exif", "xmp"
_INHERITED = "icc_profile", "dpi"  # Exif and XMP may be private, so they are written only when asked for.
_MIN_DPI, _MAX_DPI = 0.01, 1e12
_ONE_FRAME = "cannot write several frames as HTJ2K, which holds one; save each to a file of its own"

_device = "cpu"


def enable(device: str = "cpu") -> None:
    """Give Pillow the format "HTJ2K", which is coded on `device`. Other files are opened as before."""
    global _device
    _device = ib.device(device)
    Image.register_open(FORMAT, Htj2kImageFile, lambda start: start.startswith(_SIGNATURES))
    Image.register_save(FORMAT, _save)
    Image.register_save_all(FORMAT, _save_all)
    Image.register_extensions(FORMAT, list(_EXTENSIONS))
    Image.register_mime(FORMAT, "image/jph")
    Image.ID.sort(key=lambda name: name != FORMAT)  # Pillow's own JPEG 2000 accepts the same signatures.


def disable() -> None:
    """Remove the format from Pillow again."""
    if FORMAT in Image.ID:
        Image.ID.remove(FORMAT)
    for table in (Image.OPEN, Image.SAVE, Image.SAVE_ALL, Image.MIME):
        table.pop(FORMAT, None)
    for extension in _EXTENSIONS:
        if Image.EXTENSION.get(extension) == FORMAT:
            del Image.EXTENSION[extension]


class Htj2kImageFile(Jpeg2KImagePlugin.Jpeg2KImageFile):
    """An HTJ2K file. As in the base class, `reduce` and `layers` may be set before it is loaded."""

    format = FORMAT
    format_description = "High-throughput JPEG 2000 (ISO 15444-15)"
    tile: list[Any]
    fp: Any
    layers = _reduce = _draft_reduce = 0

    def _open(self) -> None:
        if not _is_htj2k(self.fp):
            raise SyntaxError("not an HTJ2K file")  # Pillow then tries its other formats.
        self.fp.seek(0)
        with contextlib.suppress(
            Exception
        ):  # Pillow finds `dpi` and `comment`, but refuses some sound files.
            super()._open()
        self.palette = None
        self.fp.seek(0)
        try:
            self._header = header = image.info(os.fsdecode(self.filename) or self.fp)
        except image.DecodeError as error:
            raise OSError(str(error)) from error
        self._mode, self._size = _mode_of(header), (header.width, header.height)
        self.custom_mimetype = None if header.container else "image/jphc"
        if header.icc_profile:
            self.info["icc_profile"] = header.icc_profile
        if header.exif:
            self.info["exif"] = b"Exif\0\0" + header.exif
        for box in header.boxes:
            if box.type == "uuid" and box.data.startswith(XMP_UUID):
                self.info["xmp"] = box.data.removeprefix(XMP_UUID)
        self.tile = [ImageFile._Tile(FORMAT, (0, 0, *self.size), 0, None)]  # A tile means not yet loaded.

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> tuple[str, tuple[float, ...]] | None:
        """Choose the lowest resolution that is no smaller than `size`. `thumbnail` calls it."""
        if not self.tile or not size or self._draft_reduce or self._reduce or any(self._header.origin):
            return None
        width, height = self.size
        factor = min(width // max(size[0], 1), height // max(size[1], 1))
        self._draft_reduce = halvings = min(max(factor.bit_length() - 1, 0), self._header.levels)
        self._size = -(-width >> halvings), -(-height >> halvings)
        return self.mode, (0, 0, width / 2**halvings, height / 2**halvings)

    def load(self) -> Any:
        if self.tile:
            samples = _to_mode_depth(self._decode(), self._header, 16 if self.mode == "I;16" else 8)
            self._size = samples.shape[1], samples.shape[0]
            self.im = Image.frombytes(self.mode, self.size, samples.tobytes()).im
            if self._exclusive_fp:
                self.fp.close()
            self.tile, self.fp, self.readonly = [], None, 0
        return Image.Image.load(self)

    def _decode(self) -> ib.Array:
        if self.fp is None:
            raise ValueError("the image's file was closed before it was loaded")
        self.fp.seek(0)
        reduce, layers = self._reduce or self._draft_reduce, self.layers or None
        try:
            pixels = image.decode(
                self.fp, _device, reduce, None, layers, partial=ImageFile.LOAD_TRUNCATED_IMAGES
            )
        except image.DecodeError as error:
            raise OSError(str(error)) from error
        return np.asarray(pixels.numpy())


def _is_htj2k(file: IO[bytes]) -> bool:
    """Return whether a file holds HTJ2K, as even a JP2 file may.

    This uses no kernel, so that other files never wait for one to compile.
    """

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    def starts_ht_codestream(at: int) -> bool:
        head = read(at, at + 16)
        return len(head) == 16 and head.startswith(CODESTREAM_SIGNATURE) and bool(head[6] & _PART_15)

    if read(0, len(CODESTREAM_SIGNATURE)) == CODESTREAM_SIGNATURE:
        return starts_ht_codestream(0)
    file.seek(0, os.SEEK_END)
    for kind, _, body, _ in top_boxes(read, file.tell()):
        if kind == b"ftyp" and read(body, body + 4) == b"jph ":
            return True
        if kind == b"jp2c":
            return starts_ht_codestream(body)
    return False


def _mode_of(header: image.ImageInfo) -> str:
    if header.channels not in _MODES:
        raise OSError(f"Pillow has no mode for {header.channels} channels; inbounds.image.decode reads them")
    if header.photometric == "CIELab":
        raise OSError("Pillow has no mode for JPEG 2000's CIELab samples; inbounds.image.decode reads them")
    if header.channels == 1 and header.bits > 8:
        return "I;16"
    return "CMYK" if cmyk_polarity(header) else _MODES[header.channels]


def _to_mode_depth(samples: ib.Array, header: image.ImageInfo, bits: int) -> ib.Array:
    """Make the samples unsigned and shift them to the mode's depth, as Pillow's JPEG 2000 decoder does."""
    depths, signs = np.array([(each.bits, each.signed) for each in header.components]).T
    if header.has_palette or len(depths) != header.channels:
        depths, signs = np.array([[8 * samples.itemsize], [samples.dtype.kind == "i"]])
    if (depths != bits).any() or signs.any():
        up, down = (bits - depths).clip(0), (depths - bits).clip(0)
        offsets = (signs << (depths - 1)) + (1 << down) // 2
        samples = ((samples + offsets) << up >> down).clip(0, (1 << bits) - 1)
    samples = samples.astype(f"<u{bits // 8}", copy=False)
    return ~samples if cmyk_polarity(header) == CmykPolarity.INVERTED else samples


def _save_all(pil_image: Any, file: IO[bytes], filename: str | bytes) -> None:
    if getattr(pil_image, "is_animated", False) or list(pil_image.encoderinfo.get("append_images") or ()):
        raise OSError(_ONE_FRAME)
    _write(pil_image, file, filename)


def _save(pil_image: Any, file: IO[bytes], filename: str | bytes) -> None:
    if list(
        pil_image.encoderinfo.get("append_images") or ()
    ):  # Older versions of Pillow do not call `_save_all`.
        raise OSError(_ONE_FRAME)
    if getattr(pil_image, "is_animated", False):
        warnings.warn(
            "HTJ2K holds only the current frame; save `image.copy()` if that is meant", stacklevel=3
        )
    _write(pil_image, file, filename)


def _write(pil_image: Any, file: IO[bytes], filename: str | bytes) -> None:
    if pil_image.mode not in _WRITTEN_MODES:
        raise OSError(f"cannot write mode {pil_image.mode} as HTJ2K, only {', '.join(_WRITTEN_MODES)}")
    given, is_bare = pil_image.encoderinfo, os.fsdecode(filename).lower().endswith(_BARE_EXTENSIONS)
    options = {name: given[name] for name in (*_OPTIONS, "colour_transform") if name in given}
    container = given.get("container", "raw" if is_bare else "file")
    pixels = np.asarray(pil_image)
    pixels = ib.to_device(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), _device)
    data = image.encode(pixels, "htj2k", container=container, **options)
    wanted = {name: pil_image.info.get(name) for name in _INHERITED} | given
    if pil_image.info.get("transparency") is not None and not pil_image.mode.endswith("A"):
        warnings.warn('the transparent colour is left out; `convert("RGBA")` keeps it', stacklevel=4)
    metadata = {name: value for name in _METADATA if (value := _as_bytes(wanted.get(name)))}
    space = b"RGB " if pil_image.mode.startswith("RGB") else b"GRAY"
    if "icc_profile" in metadata and metadata["icc_profile"][PROFILE_SPACE] != space:  # `convert` leaves it.
        del metadata["icc_profile"]
        warnings.warn(f"icc_profile is left out: it is not one for mode {pil_image.mode}", stacklevel=4)
    if container != "raw":
        data = _with_metadata(data, 1 if space == b"GRAY" else 3, metadata, wanted.get("dpi"))
    elif metadata:
        warnings.warn(f"a bare codestream cannot keep {' or '.join(metadata)}; a .jph file can", stacklevel=4)
    file.write(data)


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, Image.Exif):
        return value.tobytes() if value else b""
    return value.encode() if isinstance(value, str) else bytes(value or b"")


def _with_metadata(data: bytes, color_channels: int, metadata: dict[str, bytes], dpi: Any) -> bytes:
    profile, exif, xmp = (metadata.get(name, b"") for name in _METADATA)
    has_dpi = dpi and all(_MIN_DPI <= float(each) <= _MAX_DPI for each in dpi)
    return metadata_boxes.with_metadata_boxes(
        data,
        profile and metadata_boxes.profile_box(profile, color_channels),
        metadata_boxes.resolution_box(*map(float, dpi)) if has_dpi else b"",
        (exif and metadata_boxes.exif_box(exif)) + (xmp and metadata_boxes.xmp_box(xmp)),
    )
