"""Random pipelined kernels agree with NumPy. PIPELINE_SEEDS=start:stop tries others on the model."""

import os
import re

import numpy as np
import pytest
from harness import BACKENDS, assert_same

import inbounds as ib
from pipelines import random_kernels
from pipelines.model import ModelGpu

pytestmark = pytest.mark.opt_level(0)
SEEDS = range(*map(int, os.environ.get("PIPELINE_SEEDS", "2:6").split(":")))


def agree(seed, *runs):
    """Launches a kernel for each run, which is a back end and a number that enlarges the grid."""
    case = random_kernels.generate(seed)
    kernel = ib.kernel(**case.options)(case.function({"ib": ib}))
    print(case.text, case.threads, case.options)
    for backend, more in runs:
        grid, args = random_kernels.arguments(case, seed, more)
        out, side, faults = random_kernels.reference(case, grid, args)
        if not faults:
            random_kernels.launch(case, kernel, backend, grid, args)
            assert_same(args[0] + 0, out + 0)
            assert_same(args[1], side)
            continue
        with pytest.raises(ib.BoundsError) as caught:
            random_kernels.launch(case, kernel, backend, grid, args)
        block = [*map(int, re.findall(r"\d+", re.search(r"block (.*), thread", str(caught.value))[1])), 0, 0]
        if case.is_partitioned:  # Its tiles follow the blocks in no stated order.
            assert caught.value.index in faults.values() and block[0] < np.prod(grid)
        else:
            assert caught.value.index == faults[*block[:3]]


@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_model(seed):
    agree(seed, (ModelGpu(resident=2 + seed % 2), 0), (ModelGpu(capability=80), 0))


@pytest.mark.parametrize("seed", [2])
def test_on_the_cpu(seed):
    agree(seed, (BACKENDS["cpu"], 0))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(150))
def test_on_a_gpu(seed):
    agree(seed, (BACKENDS["cuda"], 0), (BACKENDS["cuda"], 22))
