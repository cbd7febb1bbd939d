"""Compiling a kernel for one signature and device, or loading it from the cache."""
