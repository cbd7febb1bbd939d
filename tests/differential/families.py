"""The kinds of random program."""

import random
from collections.abc import Callable
from typing import NamedTuple

from differential import (
    kernels,
    launches,
    long_kernels,
    long_launches,
    long_model,
    numpy_kernels,
    numpy_launches,
    numpy_model,
    python_kernels,
    tile_kernels,
    tile_launches,
    tile_model,
    tile_op_kernels,
    view_kernels,
    view_launches,
    view_model,
)


class Family(NamedTuple):
    generate: Callable  # gives a program's source
    launches: type  # draws its launches
    share: int  # of a hundred programs of all families
    model: Callable | None = None  # runs a launch without the compiler, and raises `Fault` if it must fault
    opt_levels: tuple[int, ...] = (88, 1, 1, 10)  # how often `release` gets each level on the CPU
    cpu_threads: int = 1
    most_launches: int | None = None  # of one program, if they are slow
    looks_for_races: bool = False


_TILES = Family(
    tile_kernels.generate, tile_launches.Launches, 1, tile_model.run, most_launches=4, looks_for_races=True
)
FAMILIES = {
    "scalar": Family(kernels.generate, launches.Launches, 43),
    "python": Family(python_kernels.generate, launches.Launches, 10),
    "numpy": Family(numpy_kernels.generate, numpy_launches.Launches, 10, numpy_model.run),
    "views": Family(view_kernels.generate, view_launches.Launches, 25, view_model.run),
    "long": Family(
        long_kernels.generate, long_launches.Launches, 10, long_model.run, (0, 0, 1, 9), cpu_threads=3
    ),
    "tiles": _TILES,
    "tile_ops": _TILES._replace(generate=tile_op_kernels.generate),
}


def family_of(seed, names=tuple(FAMILIES)):
    """The name of a seed's family in a run of these."""
    return random.Random(f"family {seed}").choices(names, [FAMILIES[name].share for name in names])[0]
