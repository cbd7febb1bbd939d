"""Writes files: boxes, markers and packets. It runs on the host, a thread to a file."""
