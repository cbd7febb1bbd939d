"""Reads and decodes the files of one batch."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import inbounds as ib
from inbounds import image
from inbounds.batching.streams import Streams
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.sniff import PNG_SIGNATURE
from inbounds.image.io.inputs import InputFiles, read_inputs
from inbounds.image.io.urls import with_options
from inbounds.image.pixels.framing import Framing, TargetFraming
from inbounds.image.pixels.tensor import decode_to_tensor
from inbounds.plugins.loader import fallback
from inbounds.plugins.loader.batches import Inputs, Output, Reading, named


@dataclass
class ReadFiles(Inputs):
    files: InputFiles
    """A file that could not be read has empty contents."""
    failures: dict[int, Any]
    name: Callable[[int], str]
    """The name of the file at a position, for one that has no path."""
    fallbacks: list[str]

    def decode(self, output: Output, framing: Framing) -> tuple[torch.Tensor, dict[int, Exception]]:
        contents, is_whole = self.files.contents, self._are_decoded_whole(framing)
        if self.files.sparse:
            contents = [self.files.sparse.get(position, each) for position, each in enumerate(contents)]
        select, least = None if is_whole else framing.select, framing.least_size
        batch = parse_headers(contents, str(output.device), min_size=least, select=select, **output.options)
        if is_whole:
            framing.take_whole(batch)
        if output.dtype is None:
            output = output.typed(bool(batch.shapes["is_float"][batch.error_codes == 0].any()))
        tensor, errors = decode_to_tensor(batch, output.spec, framing, output.allocate, "return")
        bad = enumerate(errors) if any(errors) else ()
        return tensor, {position: self._error(position, each) for position, each in bad if each}

    def _are_decoded_whole(self, framing: Framing) -> bool:
        """A region would save PNG masks nothing, and would cost a second parse and a copy."""
        if framing.crops and isinstance(framing, TargetFraming):
            return bool(
                (self.files.heads(len(PNG_SIGNATURE)) == np.frombuffer(PNG_SIGNATURE, np.uint8)).all()
            )
        return not framing.crops

    def _error(self, position: int, found: image.DecodeError) -> Exception:
        error = self.failures.get(position) or fallback.with_advice(found, self.files.contents[position])
        return named(error, self.name_of(position))

    def name_of(self, position: int) -> str:
        return self.files.names.get(position) or self.name(position)


def read_files(
    items: Streams, failures: dict[int, Any], name: Callable[[int], str], reading: Reading
) -> ReadFiles:
    """Read paths, URLs and open files. `failures` has the errors found so far by position, and gets more."""
    if not isinstance(items, ib.Slices):
        if not all(issubclass(kind, bytes | str | os.PathLike) for kind in set(map(type, items))):
            items = [_as_input(item, name, position) for position, item in enumerate(items)]
        items = with_options(items, reading.storage_options)
    files = read_inputs(items, False, reading.device, max_bytes=reading.max_bytes, failures=failures)
    formats = fallback.convert(files, failures, reading) if reading.uses_pillow else []
    return ReadFiles(files, failures, name, formats)


def is_pixels(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.ndim > 1


def _as_input(given: Any, name: Callable[[int], str], position: int) -> Any:
    if isinstance(given, bytes | str | os.PathLike) or hasattr(given, "read"):
        return given
    if is_pixels(given):
        raise TypeError(f"{name(position)} must be a path or a file's bytes, not an array of pixels")
    try:
        return memoryview(given)
    except TypeError:
        raise TypeError(f"{name(position)} must be a path or bytes, not {type(given).__name__}") from None
