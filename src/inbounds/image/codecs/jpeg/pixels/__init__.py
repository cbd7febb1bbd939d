"""Turns sample planes into pixels: cropping, upsampling, colour conversion and interleaving."""
