"""Reads the bytes of files, from memory or from the disk."""
