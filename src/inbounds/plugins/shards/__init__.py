"""Reads the samples of WebDataset tar shards, for the loader. It does not need torch."""
