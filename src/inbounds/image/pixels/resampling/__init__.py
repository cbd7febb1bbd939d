"""Pixels to their slot of a tensor in one pass: resize, flip, channels, normalisation, type and layout."""
