"""LZ4 blocks and frames, and the decoding loop for formats whose tokens are whole bytes."""
