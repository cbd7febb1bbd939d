"""The public functions."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import inbounds as ib
from inbounds.image.inputs import Input, read_inputs
from inbounds.image.jpeg2000.batch import Batch, Decoded
from inbounds.image.jpeg2000.forms import form_for
from inbounds.image.jpeg2000.pipeline import decode_files
from inbounds.image.metadata import ImageInfo


def info(data: Input) -> ImageInfo:
    """Describe a JPEG 2000 file from its main header, whether or not it can be decoded."""
    batch = Batch(read_inputs([data]), form_for("cpu"), planar=True)
    if not batch.summaries[0]["described"]:
        raise batch.error(0)
    return batch.describe(0)


def decode(data: Input, device: str = "cpu") -> Any:
    """An image as an array of shape (H, W) or (H, W, C), with subsampled components replicated."""
    return _decode([data], device, planar=False, numbered=False, tolerant=False)[0]


def decode_components(data: Input, device: str = "cpu") -> list[Any]:
    """An image's components as they are coded: each at its own size, with no palette or colour-space step."""
    return _decode([data], device, planar=True, numbered=False, tolerant=False).planes(0)


def decode_batch(
    files: Iterable[Input], device: str = "cpu", errors: Literal["raise", "return"] = "raise"
) -> Sequence[Any]:
    """What `decode` gives for each file. With `errors="return"`, a bad file's place holds its DecodeError."""
    if errors not in ("raise", "return"):
        raise ValueError(f'errors must be "raise" or "return", not {errors!r}')
    if isinstance(files, bytes | bytearray | memoryview | str | os.PathLike) or hasattr(files, "read"):
        raise TypeError("decode_batch takes a list of files; decode takes a single one")
    return _decode(files, device, planar=False, numbered=True, tolerant=errors == "return")


def _decode(files: Iterable[Input], device: str, *, planar: bool, numbered: bool, tolerant: bool) -> Decoded:
    device = ib.device(device)
    batch = Batch(read_inputs(files), form_for(device), planar=planar, numbered=numbered)
    if not tolerant:
        batch.raise_first_error()
    decoded = decode_files(batch, device)
    if not tolerant:
        batch.raise_first_error()
    return decoded
