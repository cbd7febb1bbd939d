"""Reads ranges of an open file, from any number of threads, and notices if the file changes."""

import os
from typing import BinaryIO, TypeAlias

import inbounds as ib
from inbounds.image.errors import DecodeError, Kind
from inbounds.image.io.source import open_source

TiffInput: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO


class TileSource:
    def __init__(self, given: TiffInput) -> None:
        self.byte_source = source = open_source(given, "a TIFF file")
        self.path, self.name, self.size, self._is_closed = source.path, source.name, source.size, False
        self.seek_and_read, self.check_unchanged = source.read, source.check_unchanged

    def error(self, kind: Kind, cause: str, offset: int = 0) -> DecodeError:
        return DecodeError(kind, cause, offset, self.name)

    def read(self, offsets: ib.Array, lengths: ib.Array) -> list[bytes]:
        """What the file has of each range."""
        if self._is_closed:
            raise ValueError("the slide is closed")
        return self.byte_source.read_ranges(offsets, lengths)

    def close(self) -> None:
        self._is_closed = True
        self.byte_source.close()
