"""The marker segments that come before the scan of a JFIF file."""

import struct

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.geometry import Layout
from inbounds.image.codecs.jpeg.encoder.huffman import LONGEST
from inbounds.image.codecs.jpeg.standard import Marker

_JFIF = b"JFIF\0" + struct.pack(">BBBHHBB", 1, 1, 0, 1, 1, 0, 0)  # Version 1.01, square pixels, no thumbnail.
_DHT_OVERHEAD = 5 + LONGEST


def _segment(marker: Marker, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, 2 + len(body)) + body


class Header:
    """It holds what files share: the bytes before their size, before their Huffman tables, and after."""

    def __init__(self, layout: Layout, steps: ib.Array, restart_interval: int) -> None:
        count, kinds = int(layout.components), min(int(layout.components), 2)
        luma_factors = 16 << layout.x_shift | 1 << layout.y_shift
        components = bytes([count, 1, luma_factors, 0, 2, 0x11, 1, 3, 0x11, 1][: 1 + 3 * count])
        selectors = bytes([count, 1, 0x00, 2, 0x11, 3, 0x11][: 1 + 2 * count])

        front = bytes([0xFF, Marker.SOI]) + _segment(Marker.APP0, _JFIF)
        front += b"".join(_segment(Marker.DQT, bytes([k]) + steps[k].tobytes()) for k in range(kinds))
        front += _segment(Marker.SOF0, bytes([8, 0, 0, 0, 0]) + components)
        back = _segment(Marker.DRI, restart_interval.to_bytes(2)) if restart_interval else b""
        back += _segment(Marker.SOS, selectors + bytes([0, 63, 0]))
        self._parts, self._tables = (front[: -4 - len(components)], components, back), 2 * kinds

    def sizes(self, listings: ib.Array) -> ib.Array:
        """Of the header that has each set of `listings`."""
        symbols = listings[:, : self._tables, :LONGEST].sum(axis=(1, 2), dtype=np.int64)
        return sum(map(len, self._parts)) + 4 + self._tables * _DHT_OVERHEAD + symbols

    def write(self, files: ib.Array, starts: ib.Array, frames: ib.Array, listings: ib.Array) -> None:
        """`listings` has a set for each frame, or one for all."""
        _write_headers.forall(len(frames))(files, starts, self._parts, frames, listings, self._tables)


@ib.kernel
def _write_headers(
    files: ib.Array,
    starts: ib.Array,
    parts: tuple[ib.Array, ...],
    frames: ib.Array,
    listings: ib.Array,
    tables: int,
) -> None:
    index = ib.global_id()
    writer = _Writer(files[starts[index] :])
    writer.copy_from(parts[0])
    writer.put(frames[index].height, 2)
    writer.put(frames[index].width, 2)
    writer.copy_from(parts[1])
    for table in range(tables):
        _write_table(writer, table, listings[min(index, len(listings) - 1), table])
    writer.copy_from(parts[2])


@ib.struct
class _Writer:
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
def _write_table(writer: _Writer, table: int, listing: ib.Array) -> None:
    size = LONGEST
    for count in listing[:LONGEST]:
        size += count
    writer.put(0xFF00 | Marker.DHT, 2)
    writer.put(3 + size, 2)
    writer.put(table % 2 << 4 | table // 2, 1)
    writer.copy_from(listing[:size])
