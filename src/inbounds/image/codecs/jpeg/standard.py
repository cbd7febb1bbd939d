"""The markers and the fixed tables of the standard."""

import enum


class JpegMarker(enum.IntEnum):
    """The byte after 0xFF (table B.1)."""

    TEM = 0x01
    SOF0 = 0xC0
    """SOF0 starts a baseline frame. The low two bits of any SOF marker are its `Process`."""
    DHT = 0xC4
    JPG = 0xC8
    DAC = 0xCC
    SOF15 = 0xCF
    RST0 = 0xD0
    SOI = 0xD8
    EOI = 0xD9
    SOS = 0xDA
    DQT = 0xDB
    DNL = 0xDC
    DRI = 0xDD
    DHP = 0xDE
    EXP = 0xDF
    APP0 = 0xE0
    APP1 = 0xE1
    APP2 = 0xE2
    APP14 = 0xEE
    APP15 = 0xEF
    COM = 0xFE


class Process(enum.IntEnum):
    """The coding process, as the low two bits of an SOF marker give it."""

    BASELINE = 0
    EXTENDED = 1
    PROGRESSIVE = 2
    LOSSLESS = 3


ZIGZAG = tuple(
    sorted(range(64), key=lambda at: (sum(divmod(at, 8)), at // 8 if sum(divmod(at, 8)) % 2 else at % 8))
)
"""The position in its block of each coefficient in zig-zag order, as 8 * row + column (figure A.6)."""

TYPICAL_HUFFMAN_TABLES = (
    bytes.fromhex("00010501010101010100000000000000000102030405060708090a0b"),
    bytes.fromhex("00030101010101010101010000000000000102030405060708090a0b"),
    bytes.fromhex(
        "0002010303020403050504040000017d"
        "01020300041105122131410613516107227114328191a1082342b1c11552d1f02433627282090a161718191a25262728"
        "292a3435363738393a434445464748494a535455565758595a636465666768696a737475767778797a83848586878889"
        "8a92939495969798999aa2a3a4a5a6a7a8a9aab2b3b4b5b6b7b8b9bac2c3c4c5c6c7c8c9cad2d3d4d5d6d7d8d9dae1e2"
        "e3e4e5e6e7e8e9eaf1f2f3f4f5f6f7f8f9fa"
    ),
    bytes.fromhex(
        "00020102040403040705040400010277"
        "000102031104052131061241510761711322328108144291a1b1c109233352f0156272d10a162434e125f11718191a26"
        "2728292a35363738393a434445464748494a535455565758595a636465666768696a737475767778797a828384858687"
        "88898a92939495969798999aa2a3a4a5a6a7a8a9aab2b3b4b5b6b7b8b9bac2c3c4c5c6c7c8c9cad2d3d4d5d6d7d8d9da"
        "e2e3e4e5e6e7e8e9eaf2f3f4f5f6f7f8f9fa"
    ),
)
"""Tables K.3 to K.6: DC for luminance and for chrominance, then AC for each.

Each is as in a DHT segment: the number of codes of each length from 1 to 16, then the symbols.
"""
