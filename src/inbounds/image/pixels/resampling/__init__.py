"""Kernels that resize, flip, normalise and convert an image into its slot of a tensor, in one pass."""
