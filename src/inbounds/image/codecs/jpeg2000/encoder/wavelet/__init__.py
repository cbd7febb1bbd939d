"""The forward colour and wavelet transforms, and quantisation (annexes E to G)."""
