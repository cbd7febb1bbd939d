"""The inverse wavelet transform (annex F)."""
