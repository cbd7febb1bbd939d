"""A pytest plugin that shortens a run of the whole suite on a machine with no GPU."""

import gc

import pytest

import inbounds as ib


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """The compiled kernels of earlier files stay alive, and each full collection would visit all their IR."""
    if not ib.cuda_available():  # A frozen cycle is never freed, and could hold a GPU's memory.
        gc.collect()
        gc.freeze()
