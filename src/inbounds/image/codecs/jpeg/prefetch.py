"""Loads the headers of a sparse JPEG file."""

from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.io.sparse import SparseFile

_MAX_SEGMENTS = 1024


def load_headers(file: SparseFile) -> None:
    """Read up to the first scan. If the segments do not simply follow each other, read the whole file."""
    at = 2
    with file.opened():
        for _ in range(_MAX_SEGMENTS):
            head = file.read(at, at + 4)
            if len(head) < 4 or head[0] != 0xFF or not JpegMarker.SOF0 <= head[1] <= JpegMarker.COM:
                break
            if JpegMarker.RST0 <= head[1] <= JpegMarker.EOI:
                break
            at += len(file.read(at, at + 2 + int.from_bytes(head[2:])))
            if head[1] == JpegMarker.SOS:
                return
        file.read(at, file.size)
