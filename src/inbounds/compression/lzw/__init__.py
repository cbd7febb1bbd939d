"""LZW, as section 13 of TIFF 6.0 defines it."""
