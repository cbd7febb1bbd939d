"""Times `inbounds.kernels` beside the fastest of torch, Triton and CuPy, on a GPU.

A row is a function under `@row`, in one of the `library_*` modules, that gives a `Race`.
"""

import sys

import library_arrays  # noqa: F401
import library_training  # noqa: F401
from library_rows import main

if __name__ == "__main__":
    sys.exit(main(__doc__))
