"""Builds boxes and changes marker segments, for the files that no encoder at hand writes."""

import struct

SIZ, COD, COC, QCD, QCC, RGN, POC, PPM, PPT = 0x51, 0x52, 0x53, 0x5C, 0x5D, 0x5E, 0x5F, 0x60, 0x61
CAP, TLM, PLT, COM, SOT, SOD = 0x50, 0x55, 0x58, 0x64, 0x90, 0x93


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def find(data, marker):
    """The offset of a marker of the main header or the first tile-part's."""
    at = data.index(b"\xff\x4f\xff\x51") + 2
    while data[at + 1] != marker:
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return at


def patched(data, marker, offset, replacement):
    at = find(data, marker) + offset
    return data[:at] + bytes(replacement) + data[at + len(replacement) :]


def with_segment(data, marker, body):
    """With one more segment at the end of the main header."""
    at = find(data, SOT)
    return data[:at] + segment(marker, body) + data[at:]


def as_signed(data, components=None):
    """The same coefficients, which now mean samples that are lower by half their range."""
    at = find(data, SIZ)
    for index in components or range(int.from_bytes(data[at + 38 : at + 40])):
        data = patched(data, SIZ, 40 + 3 * index, [data[at + 40 + 3 * index] | 0x80])
    return data


def resized(data, width, height, tile=None):
    data = patched(data, SIZ, 6, struct.pack(">II", width, height))
    return patched(data, SIZ, 22, struct.pack(">II", *(tile or (width, height))))


def box(kind, body):
    return struct.pack(">I", len(body) + 8) + kind + body


def color_box(space):
    return box(b"colr", struct.pack(">BBBI", 1, 0, 0, space))


def wrapped(codestream, *header, brand=b"jph ", before=b"", after=b""):
    """A JPH or JP2 file with these boxes in its header box."""
    x1, y1, x0, y0 = struct.unpack_from(">4I", codestream, 8)
    components, depth = struct.unpack_from(">HB", codestream, 40)
    ihdr = box(b"ihdr", struct.pack(">IIHBBBB", y1 - y0, x1 - x0, components, depth, 7, 0, 0))
    header = header or (color_box(16 if components >= 3 else 17),)
    opening = box(b"jP  ", b"\r\n\x87\n") + box(b"ftyp", brand + bytes(4) + brand)
    return opening + box(b"jp2h", ihdr + b"".join(header)) + before + box(b"jp2c", codestream) + after


def palette_boxes(columns, depths, mapping=None):
    """`depths` are as coded: the bits less 1, plus 128 if signed. `mapping` has (component, type, column)."""
    sizes = [(depth % 128 + 8) // 8 for depth in depths]
    rows = (
        (int(value) % (2 << depth % 128)).to_bytes(size)
        for row in zip(*columns, strict=True)
        for value, depth, size in zip(row, depths, sizes, strict=True)
    )
    pclr = box(b"pclr", struct.pack(">HB", len(columns[0]), len(columns)) + bytes(depths) + b"".join(rows))
    mapping = mapping or [(0, 1, column) for column in range(len(columns))]
    return pclr + box(b"cmap", b"".join(struct.pack(">HBB", *entry) for entry in mapping))


def definition_box(*channels):
    """Each is (channel, type, colour)."""
    return box(b"cdef", len(channels).to_bytes(2) + b"".join(struct.pack(">3H", *each) for each in channels))


def tile_part(body, number=0, count=0, header=b"", tile=0, is_stated=True):
    length = 14 + len(header) + len(body) if is_stated else 0
    return segment(SOT, struct.pack(">HIBB", tile, length, number, count)) + header + b"\xff\x93" + body


def with_tile_parts(data, *parts):
    return data[: find(data, SOT)] + b"".join(parts) + b"\xff\xd9"


def packets_of(data):
    """The packets of a codestream of one tile-part with SOP markers."""
    return [b"\xff\x91" + packet for packet in data[find(data, SOD) + 2 : -2].split(b"\xff\x91")[1:]]


def with_packed_headers(data, marker, piece=40):
    """Two tile-parts, with the packet headers in PPM or PPT markers, last first. It needs SOP and EPH."""

    def in_segments(contents):
        starts = reversed(range(0, len(contents), piece))
        return b"".join(segment(marker, bytes([at // piece]) + contents[at : at + piece]) for at in starts)

    packets = [(packet[:6], *packet[6:].partition(b"\xff\x92")) for packet in packets_of(data)]
    halves = packets[: len(packets) // 2], packets[len(packets) // 2 :]
    headers = [b"".join(header + eph for _, header, eph, _ in half) for half in halves]
    bodies = [b"".join(sop + body for sop, _, _, body in half) for half in halves]
    if marker == PPT:
        return with_tile_parts(data, *(tile_part(bodies[k], k, 2, in_segments(headers[k])) for k in range(2)))
    ppm = in_segments(b"".join(len(header).to_bytes(4) + header for header in headers))
    return with_tile_parts(data, ppm, *(tile_part(bodies[k], k, 2) for k in range(2)))


def segments(data, at):
    """The (marker, body) of each segment from `at` up to SOT or SOD, and the offset of that."""
    found = []
    while data[at + 1] not in (SOT, SOD):
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        found.append((data[at + 1], data[at + 4 : end]))
        at = end
    return found, at


def dissect(data):
    """The main header's segments, and each tile-part's (tile, length, segments, body)."""
    main, at = segments(data, data.index(b"\xff\x4f\xff\x51") + 2)
    parts = []
    while data[at + 1] == SOT:
        tile, length = struct.unpack_from(">HI", data, at + 4)
        header, sod = segments(data, at + 12)
        parts.append((tile, length, header, data[sod + 2 : at + length]))
        at += length
    return main, parts
