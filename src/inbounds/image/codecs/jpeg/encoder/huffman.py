"""The encoder's Huffman tables, both as a DHT segment lists them and as look-up tables of codes."""

import functools

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.symbols import TABLES
from inbounds.image.codecs.jpeg.standard import TYPICAL_HUFFMAN_TABLES

MAX_CODE_LENGTH = 16
DHT_BYTES = MAX_CODE_LENGTH + 256
"""The size of a table as DHT lists it: the number of codes of each length, then the symbols in order."""
LENGTH_BITS = 5
"""The low bits of a look-up entry, which hold the length of the code and its extra bits together.

Above them is the code, shifted up to leave room for the extra bits.
"""


class HuffmanTables:
    """Sets of `TABLES` Huffman tables: one set for each image, or one set for all."""

    def __init__(self, dht_tables: ib.Array) -> None:
        self.dht_tables, self.codes = dht_tables, np.zeros((len(dht_tables), TABLES, 256), np.uint32)
        _assign_codes.forall(len(dht_tables) * TABLES)(
            self.codes.reshape(-1, 256), dht_tables.reshape(-1, DHT_BYTES)
        )


@functools.cache
def standard_tables() -> HuffmanTables:
    dht_tables = [list(TYPICAL_HUFFMAN_TABLES[k].ljust(DHT_BYTES, b"\0")) for k in (0, 2, 1, 3)]
    return HuffmanTables(np.array([dht_tables], np.uint8))


@ib.kernel
def _assign_codes(codes: ib.Array, dht_tables: ib.Array) -> None:
    """Generate the look-up entries of each table from its DHT listing (annex C)."""
    dht, code, position = dht_tables[ib.global_id()], 0, MAX_CODE_LENGTH
    for length in range(1, MAX_CODE_LENGTH + 1):
        for symbol in dht[position:][: dht[length - 1]]:
            extra = symbol & 15
            codes[ib.global_id(), symbol] = code << extra << LENGTH_BITS | length + extra
            code += 1
        code, position = code << 1, position + dht[length - 1]
