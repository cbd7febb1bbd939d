"""Planes to pixels: cropping, upsampling, colour conversion and interleaving."""
