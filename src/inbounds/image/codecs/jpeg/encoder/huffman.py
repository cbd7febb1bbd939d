"""Huffman tables: as a file lists them, and as the coder looks them up."""

import functools

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.symbols import TABLES
from inbounds.image.codecs.jpeg.standard import TYPICAL_HUFFMAN_TABLES

LONGEST = 16
LISTING = LONGEST + 256
"""A table is listed as in a DHT segment: how many codes have each length, then the symbols in order."""
LENGTH_BITS = 5
"""A symbol's entry is its code with room for its extra bits, above the length of both in this many bits."""


class Tables:
    """Sets of `TABLES` tables: one set for each picture, or one for all."""

    def __init__(self, listings: ib.Array) -> None:
        self.listings, self.codes = listings, np.zeros((len(listings), TABLES, 256), np.uint32)
        _assign_codes.forall(len(listings) * TABLES)(
            self.codes.reshape(-1, 256), listings.reshape(-1, LISTING)
        )


@functools.cache
def standard_tables() -> Tables:
    listings = [list(TYPICAL_HUFFMAN_TABLES[k].ljust(LISTING, b"\0")) for k in (0, 2, 1, 3)]
    return Tables(np.array([listings], np.uint8))


@ib.kernel
def _assign_codes(codes: ib.Array, listings: ib.Array) -> None:
    """T.81 annex C."""
    listing, code, position = listings[ib.global_id()], 0, LONGEST
    for length in range(1, LONGEST + 1):
        for symbol in listing[position:][: listing[length - 1]]:
            extra = symbol & 15
            codes[ib.global_id(), symbol] = code << extra << LENGTH_BITS | length + extra
            code += 1
        code, position = code << 1, position + listing[length - 1]
