"""The limits that cannot be raised: those of the standard, and of the kernels' 32-bit arithmetic."""

MAX_SIDE = 1 << 29
"""The most rows, and the most samples in a row of all components.

Four stacked sub-bands have twice the rows.
"""
MAX_DEPTH = 32
MAX_COMPONENTS = 16384
MAX_TILES = 65535
MAX_LEVELS = 32
MAX_LAYERS = 65535
MAX_ROI_SHIFT = 64

MAX_MAGNITUDE_BITS = 30
"""A MagSgn value has one bit more, and must be a positive `i32`."""
SAFE_DEPTH = 28
DEEP_MAGNITUDE_BITS = 26
"""Samples of more than `SAFE_DEPTH` bits could overflow the wavelet, unless its inputs are this small."""
