"""Analysing the kernels that a process's first decode will need next, while the one before is in LLVM.

An empty launch has its kernel analysed, for every device, and runs nothing.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image import background
from inbounds.image.jpeg2000 import tables
from inbounds.image.jpeg2000.codestream.contributions import BlockState
from inbounds.image.jpeg2000.codestream.cursor import Tile
from inbounds.image.jpeg2000.codestream.ledger import Tables
from inbounds.image.jpeg2000.codestream.markers import TilePart
from inbounds.image.jpeg2000.codestream.pieces import Chain, Piece
from inbounds.image.jpeg2000.codestream.plan import plan
from inbounds.image.jpeg2000.codestream.precincts import Precinct, Resolution
from inbounds.image.jpeg2000.codestream.survey import survey
from inbounds.image.jpeg2000.forms import Form, Work
from inbounds.image.jpeg2000.tables import NEEDS, CodeBlock, Level, Need, Output, Stage, Strip

_pending = {"survey", "plan"}


@contextlib.contextmanager
def _beside(work: Callable[[], None]) -> Iterator[None]:
    wait = background.start(work)
    try:
        yield
    finally:
        wait()


def beside_survey(
    summaries: ib.Array, needs: ib.Array, files: list[ib.Array], requests: ib.Array, regions: ib.Array
) -> contextlib.AbstractContextManager[None]:
    if "survey" not in _pending or requests["only_describe"][0]:
        return contextlib.nullcontext()
    _pending.discard("survey")
    survey.forall(0)(summaries, needs, files, requests, regions)  # so that it does not wait for its turn
    on_device = CodeBlock, Level, Output, Strip
    on_host = Tile, TilePart, np.uint8, Resolution, Precinct, BlockState, np.int32, Piece, Chain, np.int64
    blank = Tables(*_blanks(*on_device, *on_host))
    return _beside(lambda: plan.forall(0)(blank, summaries, needs, *_blanks(np.int64), files, requests))


def beside_plan(
    form: Form, summaries: ib.Array, needs: ib.Array, file: int
) -> contextlib.AbstractContextManager[None]:
    if "plan" not in _pending:
        return contextlib.nullcontext()
    _pending.discard("plan")
    return _beside(lambda: _launch_chunk(form, int(summaries["variants"][file]), needs[file]))


def _blanks(*kinds: Any) -> list[ib.Array]:
    return [np.empty(0, kind if issubclass(kind, np.generic) else kind.dtype) for kind in kinds]


def _launch_chunk(form: Form, variants: int, needs: ib.Array) -> None:
    """Only the largest of the kernels that a file needs."""
    work = Work("cpu", [0] * NEEDS, *_blanks(CodeBlock, Level, Output, Strip, np.int64, np.uint8))
    strips = needs[Need.STRIPS :]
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
