"""Huffman decoding, which turns entropy-coded bytes into coefficients or differences."""
