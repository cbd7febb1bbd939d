"""Loads the headers of a sparse JPEG file."""

from inbounds.image.codecs.jpeg.headers.frame import DNL_AND_EOI_BYTES, DNL_START
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.io.sparse import SparseFile

_MAX_SEGMENTS = 1024
_FRAME_MARKERS = {*range(JpegMarker.SOF0, JpegMarker.SOF15 + 1), JpegMarker.DHP} - {
    JpegMarker.DHT,
    JpegMarker.JPG,
    JpegMarker.DAC,
}


def load_headers(file: SparseFile) -> None:
    """Read up to the first scan, and the file's last bytes.

    Read the whole file if the segments do not simply follow each other, or if a DNL marker gives the height.
    """
    at, has_height = 2, True
    with file.opened():
        for _ in range(_MAX_SEGMENTS):
            head = file.read(at, at + 4)
            if len(head) < 4 or head[0] != 0xFF or not JpegMarker.SOF0 <= head[1] <= JpegMarker.COM:
                break
            if JpegMarker.RST0 <= head[1] <= JpegMarker.EOI:
                break
            segment = file.read(at, at + 2 + int.from_bytes(head[2:]))
            at += len(segment)
            if head[1] in _FRAME_MARKERS:
                has_height &= any(segment[5:7])
            elif head[1] == JpegMarker.SOS:
                tail = file.read(max(file.size - DNL_AND_EOI_BYTES, 0), file.size)
                if has_height and int.from_bytes(tail[:4]) != DNL_START:
                    return
                break
        file.read(at, file.size)
