"""Inflates a deflated data set (PS3.5 A.5) within a budget."""

import io
import zlib
from typing import BinaryIO

from inbounds.batching.errors import DecodeError
from inbounds.image.containers.dicom.budget import Budget

# Deflate expands a byte to at most 1032. The chunk is the bytes that zlib is fed at once.
_DEFLATE_RATIO, _DEFLATE_CHUNK = 1032, 4096


def inflate(file: BinaryIO, start: int, name: str | None, budget: Budget) -> tuple[bytes, DecodeError | None]:
    """Give a file's bytes with those from `start` inflated as far as they go, and any error there."""
    end = file.seek(0, io.SEEK_END)

    def run(keep: bool) -> tuple[bytes, DecodeError | None]:
        inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
        file.seek(0)
        inflated.write(file.read(start))
        while not inflater.eof and (chunk := file.read(_DEFLATE_CHUNK)):
            try:
                piece = inflater.decompress(chunk)
            except zlib.error:
                return inflated.getvalue(), DecodeError("damaged", "the deflated data is invalid", None, name)
            budget.spend(len(piece), name)
            if keep:
                inflated.write(piece)
        cut = DecodeError("truncated", "the file ends inside its deflated data", end, name)
        return inflated.getvalue(), None if inflater.eof else cut

    if (end - start) * _DEFLATE_RATIO > (left := budget.left):
        run(keep=False)  # No header gives the size, so it is measured before anything is kept.
        budget.left = left
    return run(keep=True)
