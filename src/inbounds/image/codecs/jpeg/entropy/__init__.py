"""Huffman decoding: entropy-coded bytes to coefficients or differences."""
