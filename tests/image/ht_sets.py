"""Codestreams of one HT code-block, with any passes in any layers: what OpenJPH's encoder does not write."""

import numpy as np
from image.editing import COD, QCD, SOD, find, patched, tile_part, with_tile_parts
from image.peers import ojph_compress

LBLOCK = 13


def _alone(samples):
    return ojph_compress([samples + 128], samples.shape[::-1], num_decomps=0)


def cleanup_segment(samples):
    """For magnitudes under 128. Its packet has one pass of one block, so its length is easy to find."""
    data = _alone(samples)
    packet = data[find(data, SOD) + 2 : -2]
    bits = "".join(
        f"{byte:08b}"[previous == 0xFF :] for previous, byte in zip(b"\0" + packet, packet, strict=False)
    )
    lblock_at = bits.index("1", 2) + 2
    length_at = bits.index("0", lblock_at) + 1
    return packet[-int(bits[length_at : 2 * length_at - lblock_at + 2], 2) :]


def _stuffed(bits):
    header = b""
    while bits or header[-1] == 0xFF:
        width = 7 if header[-1:] == b"\xff" else 8
        header, bits = header + bytes([int(bits[:width].ljust(width, "0"), 2)]), bits[width:]
    return header


def _pass_count(count):
    return ("0", "10", "1100", "1101", "1110")[count - 1] if count < 6 else f"1111{count - 6:05b}"


def codestream(shape, top_plane, *layers):
    """A layer is a list of length fields, each (passes, bytes). The first set's cleanup is at `top_plane`."""
    data = patched(_alone(np.ones(shape, int)), COD, 6, len(layers).to_bytes(2))
    sqcd, step = data[find(data, QCD) + 4 :][:2]
    missing = (sqcd >> 5) + (step >> 3) - 2 - top_plane
    packets = b""
    for number, fields in enumerate(layers):
        bits = "11" + ("" if number else "0" * missing + "1") + _pass_count(sum(count for count, _ in fields))
        bits += ("" if number else "1" * (LBLOCK - 3)) + "0"
        bits += "".join(f"{len(body):0{LBLOCK + count.bit_length() - 1}b}" for count, body in fields)
        packets += _stuffed(bits) + b"".join(body for _, body in fields)
    return with_tile_parts(data, tile_part(packets))
