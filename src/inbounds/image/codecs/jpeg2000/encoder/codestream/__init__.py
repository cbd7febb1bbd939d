"""Writes the boxes, markers and packets of files (tier 2). It runs on the host, with a thread per file."""
