"""The marker segments that come before the scan of a JFIF file."""

import struct

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.geometry import McuLayout
from inbounds.image.codecs.jpeg.encoder.huffman import MAX_CODE_LENGTH
from inbounds.image.codecs.jpeg.standard import JpegMarker

_JFIF = b"JFIF\0" + struct.pack(">BBBHHBB", 1, 1, 0, 1, 1, 0, 0)  # Version 1.01, square pixels, no thumbnail.
_DHT_OVERHEAD = 5 + MAX_CODE_LENGTH


def _segment(marker: JpegMarker, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, 2 + len(body)) + body


class JfifHeader:
    """Writes JFIF headers.

    It keeps the bytes that all files share, around the size and the Huffman tables.
    """

    def __init__(self, layout: McuLayout, steps: ib.Array, restart_interval: int) -> None:
        count, kinds = int(layout.components), min(int(layout.components), 2)
        luma_factors = 16 << layout.x_shift | 1 << layout.y_shift
        components = bytes([count, 1, luma_factors, 0, 2, 0x11, 1, 3, 0x11, 1][: 1 + 3 * count])
        selectors = bytes([count, 1, 0x00, 2, 0x11, 3, 0x11][: 1 + 2 * count])

        front = bytes([0xFF, JpegMarker.SOI]) + _segment(JpegMarker.APP0, _JFIF)
        front += b"".join(_segment(JpegMarker.DQT, bytes([k]) + steps[k].tobytes()) for k in range(kinds))
        front += _segment(JpegMarker.SOF0, bytes([8, 0, 0, 0, 0]) + components)
        back = _segment(JpegMarker.DRI, restart_interval.to_bytes(2)) if restart_interval else b""
        back += _segment(JpegMarker.SOS, selectors + bytes([0, 63, 0]))
        self._parts, self._tables = (front[: -4 - len(components)], components, back), 2 * kinds

    def sizes(self, dht_tables: ib.Array) -> ib.Array:
        """Return the size of the header for each set of Huffman tables."""
        symbols = dht_tables[:, : self._tables, :MAX_CODE_LENGTH].sum(axis=(1, 2), dtype=np.int64)
        return sum(map(len, self._parts)) + 4 + self._tables * _DHT_OVERHEAD + symbols

    def write(self, files: ib.Array, starts: ib.Array, images: ib.Array, dht_tables: ib.Array) -> None:
        """Write each file's header at its start.

        `dht_tables` has a set for each image, or one set for all.
        """
        _write_headers.forall(len(images))(files, starts, self._parts, images, dht_tables, self._tables)


@ib.kernel
def _write_headers(
    files: ib.Array,
    starts: ib.Array,
    parts: tuple[ib.Array, ...],
    images: ib.Array,
    dht_tables: ib.Array,
    tables: int,
) -> None:
    """Write one file's header per thread."""
    index = ib.global_id()
    writer = _HeaderWriter(files[starts[index] :])
    writer.copy_from(parts[0])
    writer.put(images[index].height, 2)
    writer.put(images[index].width, 2)
    writer.copy_from(parts[1])
    for table in range(tables):
        _write_table(writer, table, dht_tables[min(index, len(dht_tables) - 1), table])
    writer.copy_from(parts[2])


@ib.struct
class _HeaderWriter:
    """Appends big-endian fields and byte strings to a file."""

    target: ib.Array[ib.u8]
    at: int = 0

    def put(self, value: int, size: ib.Const) -> None:
        for k in ib.unroll(range(size)):
            self.target[self.at + k] = value >> 8 * (size - 1 - k)
        self.at += size

    def copy_from(self, source: ib.Array) -> None:
        target = self.target[self.at :][: len(source)]
        for k in range(len(source)):
            target[k] = source[k]
        self.at += len(source)


@ib.function
def _write_table(writer: _HeaderWriter, table: int, dht: ib.Array) -> None:
    size = MAX_CODE_LENGTH
    for count in dht[:MAX_CODE_LENGTH]:
        size += count
    writer.put(0xFF00 | JpegMarker.DHT, 2)
    writer.put(3 + size, 2)
    writer.put(table % 2 << 4 | table // 2, 1)
    writer.copy_from(dht[:size])
