"""The rules for the functions that the front end implements: Python's own, `math`, and the intrinsics.

Importing this package registers all of them in `frontend.rules.RULES`.
"""

from inbounds.frontend.library import (
    arithmetic,
    array_operators,
    classes,
    collective_reductions,
    collectives,
    complex_numbers,
    debugging,
    formulas,
    identity,
    linear_algebra,
    numpy_functions,
    operands,
    printing,
    rearranging,
    reductions,
    requirements,
    sequences,
    statistics,
    storage,
    tile_products,
    tiles,
    vectors,
)

__all__ = [
    "arithmetic",
    "array_operators",
    "classes",
    "collective_reductions",
    "collectives",
    "complex_numbers",
    "debugging",
    "formulas",
    "identity",
    "linear_algebra",
    "numpy_functions",
    "operands",
    "printing",
    "rearranging",
    "reductions",
    "requirements",
    "sequences",
    "statistics",
    "storage",
    "tile_products",
    "tiles",
    "vectors",
]
