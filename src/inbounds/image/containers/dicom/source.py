"""Makes a byte source of each input of `read_dicom`."""

import io
import os
from typing import Any

from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.io.inputs import read_inputs
from inbounds.image.io.source import ByteSource, MemorySource, PathSource

_CHUNK = 1 << 20


def source_of(item: Any, budget: Budget) -> ByteSource:
    """The source for a path, a binary file or anything that holds bytes."""
    if isinstance(item, str | os.PathLike):
        return PathSource(item)  # The source holds no descriptor, since a series may have thousands of files.
    if isinstance(item, io.RawIOBase | io.BufferedIOBase):
        name = given if isinstance(given := getattr(item, "name", None), str) else None
        held = io.BytesIO()
        while chunk := item.read(_CHUNK):
            budget.spend(len(chunk), name)
            held.write(chunk)
        return MemorySource(held.getvalue(), name)
    files = read_inputs([item], is_sparse=False)
    return MemorySource(bytes(files.contents[0]), files.names.get(0))
