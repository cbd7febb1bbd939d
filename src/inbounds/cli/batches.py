"""Decodes any number of files in bounded memory, and keeps one file's trouble from the others."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.cli.messages import FILE_ERRORS

BATCH_BYTES = 256 << 20
"""Of files and their pixels together. A larger image is a batch of its own."""
BATCH_FILES = 4096

Outcome: TypeAlias = NDArray[Any] | Exception


def decode_files(paths: Iterable[Path], device: str) -> Iterator[Outcome]:
    """Each file's pixels in host memory, or what went wrong with it, in order."""
    for batch in _read_batches(paths):
        images = iter(_decode([item for item in batch if isinstance(item, bytes)], device))
        for item in batch:
            yield next(images) if isinstance(item, bytes) else item


def _read_batches(paths: Iterable[Path]) -> Iterator[list[bytes | Exception]]:
    batch: list[bytes | Exception] = []
    total = 0
    for path in paths:
        item, size = _read(path)
        if batch and (total + size > BATCH_BYTES or len(batch) == BATCH_FILES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    yield batch


def _read(path: Path) -> tuple[bytes | Exception, int]:
    """A file's bytes, and the memory that they and their pixels take: a tiny file can hold a vast image."""
    try:
        data = path.read_bytes()
        header = ib.image.info(data)
    except FILE_ERRORS as error:
        return _detached(error), 0
    samples = header.width * header.height * len(header.components)
    return data, len(data) + samples * -(-header.bits // 8)


def _decode(files: list[bytes], device: str) -> list[Outcome]:
    if not files:
        return []
    try:
        images = ib.image.decode_batch(files, device, errors="return")
        return [image if isinstance(image, Exception) else np.asarray(image.numpy()) for image in images]
    except FILE_ERRORS as error:
        if len(files) == 1:
            return [_detached(error)]
    # The batch failed as a whole, for want of memory perhaps. Its files may succeed one at a time.
    return [outcome for file in files for outcome in _decode([file], device)]


def _detached(error: Exception) -> Exception:
    """The frames of a traceback would keep a file's bytes alive."""
    return error.with_traceback(None)
