"""Reads a source's metadata and embeds it in an output. There is a module for each file format."""
