"""Blosc 1: blocks that are shuffled, perhaps split, and compressed with one of five codecs."""
