"""Analysing the kernels that the first chunk will need, while the host's `plan` is in LLVM for seconds.

An empty launch has its kernel analysed, for every device, and runs nothing.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.image import background
from inbounds.image.jpeg2000 import tables
from inbounds.image.jpeg2000.forms import Form, Work
from inbounds.image.jpeg2000.tables import NEEDS, CodeBlock, Level, Need, Output, Stage, Strip

_is_first = True


@contextlib.contextmanager
def rehearsing(form: Form, summaries: ib.Array, needs: ib.Array, file: int) -> Iterator[None]:
    global _is_first
    is_first, _is_first = _is_first, False
    wait = is_first and background.start(lambda: rehearse(form, summaries["variants"][file], needs[file]))
    try:
        yield
    finally:
        if wait:
            wait()


def rehearse(form: Form, variants: int, needs: ib.Array) -> None:
    """Of the largest kernels that a file needs, in the order of their launches."""
    dtypes = CodeBlock.dtype, Level.dtype, Output.dtype, Strip.dtype, np.int64, np.uint8
    work, strips = Work("cpu", [0] * NEEDS, *(np.empty(0, dtype) for dtype in dtypes)), needs[Need.STRIPS :]
    integer = np.int32 if variants & tables.WIDE else np.int16
    coefficients = np.empty(0, integer if variants & tables.REVERSIBLE else np.float32)
    pixels = np.empty(0, np.uint8 if variants & 1 else np.uint16 if variants & 2 else np.uint32)
    if variants & tables.HT_BLOCKS:
        form.decode_blocks(work, coefficients)
    if strips[Stage.LEVEL :].any():
        form.invert_level(work, coefficients, work.strips)
    for stage, channels in (Stage.FUSED_COLOUR, 3), (Stage.FUSED_GREY, 1):
        if strips[stage]:
            form.invert_to_pixels(work, coefficients, work.strips, pixels, channels)
