"""Reads the bytes of input files, whole or in ranges, from memory or from the disk."""
