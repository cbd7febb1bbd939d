"""The tiles and strips that TIFF compresses as plain bytes: with LZW, Deflate, Zstd or PackBits."""
