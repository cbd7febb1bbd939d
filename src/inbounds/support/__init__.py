"""Errors, source positions and settings, which every other layer uses."""
