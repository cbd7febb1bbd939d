"""Random nests of branches, loops, jumps, checks and collectives, on Vulkan against the CPU.

INBOUNDS_TEST_SEEDS=100 tries more of them.
"""

import os
import random
import runpy

import numpy as np
import pytest
from gpus import VULKAN
from harness import BACKENDS, assert_same

import inbounds as ib

THREADS, SITES = 96, 16
# Numbers that are the same across a block, the same across a warp, and different in each thread.
BLOCK, WARP, THREAD = "ib.block_id()", "ib.warp_id()", "t"
LEVELS = BLOCK, WARP, THREAD


class Generator:
    """Writes a kernel in which each statement changes `x`, so that the result shows the path taken."""

    def __init__(self, seed):
        self.random, self.lines, self.sites = random.Random(seed), [], 0

    def block(self, depth, level, counters):
        """`level` is the position in LEVELS of the threads that are here together."""
        chance, indent = self.random, "    " * (depth + 1)
        for _ in range(chance.randint(2, 4)):
            own = min(max(level, chance.randrange(3)), 2 - (depth == 0 and chance.random() < 0.7))
            number = f"({' + '.join([LEVELS[own], *counters, str(chance.randrange(6))])})"
            kind = chance.choice(["check", "collective", "collective", "jump", *["if", "for"] * (depth < 3)])
            if kind == "check" and self.sites < SITES:
                self.lines.append(f"{indent}x = x * 3 + a[index[{self.sites}, t]]")
                self.sites += 1
            elif kind == "collective" and level == 0 and chance.random() < 0.5:
                vote = chance.choice(["ib.block.any(x % 64 == 0)", "ib.block.broadcast(x, 40)"])
                self.lines.append(f"{indent}x += {vote}")
            elif kind == "collective" and level < 2:
                self.lines.append(f"{indent}x = x * 5 + ib.warp.shuffle_xor(x, {chance.randint(1, 3)})")
            elif kind == "jump" and depth:
                jump = chance.choice(["break", "continue", "continue"] if counters else ["return x"])
                jump = "return x" if chance.random() < 0.15 else jump
                self.lines += [f"{indent}if {number} % 3 == 0:", f"{indent}    {jump}"]
                level = max(level, own)
            elif kind == "if":
                self.lines.append(f"{indent}if {number} % 2:")
                self.block(depth + 1, max(level, own), counters)
                self.lines.append(f"{indent}else:")
                self.block(depth + 1, max(level, own), counters)
            elif kind == "for":
                self.lines.append(f"{indent}for i{depth} in range({number} % 4):")
                self.block(depth + 1, max(level, own), [*counters, f"i{depth}"])
            self.lines.append(f"{indent}x ^= {chance.randrange(999)}")

    def source(self):
        self.block(0, 0, [])
        head = "import inbounds as ib\n@ib.function\ndef paths(a, index, t):\n    x = ib.i32(t)\n"
        tail = "\n    return x\n@ib.kernel\ndef kernel(out, a, index):\n"
        call = "    out[ib.global_id()] = ib.warp.shuffle_xor(paths(a, index, ib.thread_id()), 1)\n"
        return head + "\n".join(self.lines) + tail + call


def outcome(backend, kernel, index):
    out = np.zeros(2 * THREADS, np.int32)
    try:
        BACKENDS[backend].grid(kernel, 2, THREADS)(out, np.arange(1, 5, dtype=np.int32), index)
    except ib.BoundsError as error:
        return np.array([error.lineno, error.index])
    return out


def assert_agrees(folder, seed):
    index, seeds = np.zeros((SITES, THREADS), np.int64), random.Random(seed)
    while True:  # Many kernels have a collective that a jump makes divergent.
        generator, path = Generator(seeds.random()), folder / f"kernel_{seeds.getrandbits(32)}.py"
        path.write_text(generator.source())
        kernel = runpy.run_path(str(path))["kernel"]
        try:
            if generator.sites > 1 and 30 < len(generator.lines) < 70:
                expected = outcome("cpu", kernel, index)
                break
        except ib.CompileError as error:
            assert "together" in str(error)
    assert_same(outcome(VULKAN, kernel, index), expected)
    for site in range(generator.sites):
        for thread in seeds.sample(range(THREADS), 3):
            index[:], index[site, thread] = 0, 1 << 40
            assert_same(outcome(VULKAN, kernel, index), outcome("cpu", kernel, index))


seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("INBOUNDS_TEST_SEEDS", "2"))))


@pytest.mark.vulkan
@seeds
def test_emulated_warps(claim, tmp_path, seed):
    claim(subgroup_size=0)
    assert_agrees(tmp_path, seed)


@pytest.mark.vulkan
@seeds
def test_subgroups_as_warps(lanes, tmp_path, seed):
    assert_agrees(tmp_path, -1 - seed)
