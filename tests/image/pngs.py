"""Writes PNG files of every kind, chunk by chunk, and edits them."""

import io
import itertools
import struct
import zlib

import numpy as np
from image.samples import picture
from PIL import Image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
COMPONENTS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}
KINDS = [(GREY, depth) for depth in (1, 2, 4, 8, 16)] + [(PALETTE, depth) for depth in (1, 2, 4, 8)]
KINDS += [(color_type, depth) for color_type in (RGB, GREY_ALPHA, RGB_ALPHA) for depth in (8, 16)]
_ADAM7 = (0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)


def chunk(kind, body=b""):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def ihdr(height, width, color_type=GREY, depth=8, interlaced=False):
    return chunk(b"IHDR", struct.pack(">2I5B", width, height, depth, color_type, 0, 0, interlaced))


def idats(stream, sizes=()):
    """The stream in chunks of these sizes, and the rest in a last one."""
    bounds = [0, *np.cumsum(sizes, dtype=int).tolist(), None]
    return b"".join(chunk(b"IDAT", stream[a:b]) for a, b in itertools.pairwise(bounds))


def assembled(*chunks):
    return b"".join((SIGNATURE, *chunks, chunk(b"IEND")))


def filtered(samples, depth, interlaced=False, seed=0, filters=range(5)):
    """The rows of every pass of an array of shape (H, W, C), each with one of the filters at random."""
    rng, grids = np.random.default_rng(seed), _ADAM7 if interlaced else [(0, 0, 1, 1)]
    passes = (samples[y0::dy, x0::dx] for x0, y0, dx, dy in grids)
    return b"".join(
        _filtered_pass(each, depth, rng.choice(filters, len(each))) for each in passes if each.size
    )


def _filtered_pass(samples, depth, kinds):
    step, height = max(samples.shape[2] * depth // 8, 1), len(samples)
    rows = np.ascontiguousarray(samples, ">u2" if depth == 16 else "u1").reshape(height, -1).view("u1")
    if depth < 8:
        rows = np.packbits(np.unpackbits(rows[..., None], axis=2)[..., -depth:].reshape(height, -1), axis=1)
    padded = np.pad(rows.astype(np.int16), ((1, 0), (step, 0)))
    neighbours = left, above, corner = np.array([padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]])
    paeth = np.choose(np.abs(left + above - corner - neighbours).argmin(axis=0), neighbours)
    predictions = np.choose(kinds[:, None], [0, left, above, (left + above) // 2, paeth])
    return np.column_stack([kinds, rows - predictions]).astype("u1").tobytes()


def made(seed, shape, color_type=RGB, depth=8, interlaced=False, transparent=False, level=6):
    """A file and its stored samples. A palette is a little short, and the IDAT chunks are cut at random."""
    rng, samples = np.random.default_rng(seed), picture(seed, (*shape, COMPONENTS[color_type]), depth)
    chunks = [ihdr(*shape, color_type, depth, interlaced)]
    if color_type == PALETTE:
        entries = max((1 << depth) - seed % 2, 2)
        chunks += [chunk(b"PLTE", rng.bytes(3 * entries))]
        chunks += [chunk(b"tRNS", rng.bytes(rng.integers(1, entries + 1)))] * transparent
    elif transparent and color_type in (GREY, RGB):
        chunks += [chunk(b"tRNS", samples[-1, 0].astype(">u2").tobytes())]
    stream = zlib.compress(filtered(samples, depth, interlaced, seed), level)
    return assembled(*chunks, idats(stream, rng.integers(len(stream) // 3 + 1, size=seed % 4))), samples


def pillow(pixels, mode=None, **options):
    found = Image.fromarray(pixels)
    (found.convert(mode) if mode else found).save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def chunk_offsets(data):
    """The offset and the length of each chunk that is whole."""
    at = len(SIGNATURE)
    while at + 12 + (length := int.from_bytes(data[at : at + 4])) <= len(data):
        yield at, length
        at += 12 + length


def with_right_crcs(data):
    out = bytearray(data)
    for at, length in chunk_offsets(data):
        out[at + 8 + length : at + 12 + length] = zlib.crc32(data[at + 4 : at + 8 + length]).to_bytes(4)
    return bytes(out)
