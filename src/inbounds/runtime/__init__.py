"""Launching kernels: arguments, devices, arrays, streams and faults."""
