"""Converts image files between formats, with their metadata. `inbounds encode` and `decode` call it."""
