"""Tests of the passes that pipeline tile products, which run their output on a model of a GPU."""
