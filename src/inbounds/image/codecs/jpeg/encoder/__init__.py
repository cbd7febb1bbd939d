"""Baseline JPEG encoding, with the arithmetic and the defaults of libjpeg."""
