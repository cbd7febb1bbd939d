"""The errors of PNG files. Those of the zlib stream in the IDAT chunks are the decompressor's own."""

from inbounds.batching.error_codes import ErrorCode


class PngError(ErrorCode):
    TRUNCATED_HEADER = "truncated", "the PNG file ends before its image data"
    TRUNCATED_DATA = "truncated", "the PNG file ends inside its image data"

    SIGNATURE = "damaged", "the PNG signature is garbled, as by a transfer in text mode"
    CHUNK = "damaged", "a PNG chunk has an impossible type or length"
    CRC = "damaged", "the CRC of a critical PNG chunk is wrong"
    IHDR_PLACE = "damaged", "the IHDR chunk is missing, repeated or not the first"
    IHDR = "damaged", "the IHDR chunk has an impossible size, depth, colour type or method"
    PLTE = "damaged", "the PLTE chunk is missing or repeated, or has an impossible length"
    NO_IDAT = "damaged", "the PNG file has no IDAT chunk"
    SHORT_DATA = "damaged", "the IDAT chunks hold too little data for the image"
    LONG_DATA = "damaged", "the IDAT chunks are irregular, and hold too much data for the image"
    FILTER = "damaged", "a row of the PNG image has an unknown filter type"

    CRITICAL_CHUNK = "unsupported", "the PNG file has a critical chunk of an unknown type"
    CGBI = "unsupported", "this is Apple's CgBI variant of PNG, whose colours are premultiplied"
    LATER_FRAME = "unsupported", "only frame 0 of an animated PNG file is decoded"
