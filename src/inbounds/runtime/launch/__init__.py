"""Launching kernels."""
