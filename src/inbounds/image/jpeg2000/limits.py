"""What one file may ask for. All are checked before anything is allocated for it."""

MAX_FILE_BYTES = (1 << 32) - 1
MAX_DECODED_BYTES = 1 << 32
MAX_SIDE = 1 << 30
"""Rows, and samples in a row of all components together: kernels hold them in 32 bits."""
MAX_DEPTH = 16
MAX_COMPONENTS = 1024
MAX_TILES = 65535
MAX_TILE_COMPONENTS = 1 << 20
MAX_PRECINCTS = 1 << 22
MAX_CODE_BLOCKS = 1 << 22
MAX_MAGNITUDE_BITS = 30
"""A MagSgn value has one bit more, and must be a positive `i32`."""
MAX_LEVELS = 32
