"""Reads slides and other TIFF files, whose tiles or strips may have any codec in the registry."""
