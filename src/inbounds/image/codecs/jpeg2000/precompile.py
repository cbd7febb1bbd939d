"""Analyses the kernels that a process's first decode will need next, while LLVM compiles the one before.

An empty launch has its kernel analysed, for every device, and runs nothing.
"""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

import inbounds as ib
from inbounds.batching import background
from inbounds.batching.streams import Streams
from inbounds.image.codecs.jpeg2000 import descriptors
from inbounds.image.codecs.jpeg2000.chunk_plan import NO_PAGES, coefficient_types, empty_tables
from inbounds.image.codecs.jpeg2000.codestream.parser import parse_codestream_headers
from inbounds.image.codecs.jpeg2000.codestream.plan import plan
from inbounds.image.codecs.jpeg2000.descriptors import SECTION_COUNT, Section, StripStage
from inbounds.image.codecs.jpeg2000.launch_config import Jpeg2000Buffers, Jpeg2000LaunchConfig

_pending = {"parse_codestream_headers", "plan"}


@contextlib.contextmanager
def _in_background(work: Callable[[], None]) -> Iterator[None]:
    wait = background.start(work)
    try:
        yield
    finally:
        wait()


def while_parsing_headers(
    header_infos: ib.Array,
    section_sizes: ib.Array,
    files: Streams,
    options_record: ib.Array,
    regions: ib.Array,
    listed_parts: ib.Array,
    is_partial: bool,
) -> contextlib.AbstractContextManager[None]:
    if "parse_codestream_headers" not in _pending or options_record["only_describe"][0]:
        return contextlib.nullcontext()
    _pending.discard("parse_codestream_headers")
    # The parser is analysed first, so that it does not wait for the background thread.
    parse_codestream_headers.forall(0)(
        header_infos, section_sizes, files, options_record, regions, listed_parts, is_partial
    )
    members = np.empty(0, np.int64)
    return _in_background(
        lambda: plan.forall(0)(
            empty_tables(),
            header_infos,
            section_sizes,
            members,
            files,
            NO_PAGES,
            listed_parts,
            options_record,
            is_partial,
        )
    )


def while_planning(
    config: Jpeg2000LaunchConfig, header_infos: ib.Array, section_sizes: ib.Array, file: int
) -> contextlib.AbstractContextManager[None]:
    if "plan" not in _pending:
        return contextlib.nullcontext()
    _pending.discard("plan")
    return _in_background(
        lambda: _analyse_device_kernels(config, int(header_infos["variants"][file]), section_sizes[file])
    )


def _analyse_device_kernels(config: Jpeg2000LaunchConfig, variants: int, section_sizes: ib.Array) -> None:
    """Analyse the largest of the device kernels that a file needs."""
    blank, damage, data = empty_tables(), np.empty(0, np.int64), np.empty(0, np.uint8)
    buffers = Jpeg2000Buffers(
        "cpu", [0] * SECTION_COUNT, blank.blocks, blank.levels, blank.outputs, blank.strips, damage, data
    )
    strips = section_sizes[Section.STRIPS :]
    coefficients: ib.Array = np.empty(0, next(iter(coefficient_types(variants)), np.float32))
    pixels = np.empty(0, np.uint8 if variants & 1 else np.uint16 if variants & 2 else np.uint32)
    if variants & descriptors.HT_BLOCKS:
        config.decode_ht_cleanup(buffers, coefficients)
    if strips[StripStage.LEVEL :].any():
        config.inverse_dwt(buffers, coefficients, buffers.strips)
    for stage, channels in (StripStage.FUSED_COLOR, 3), (StripStage.FUSED_GREY, 1):
        if strips[stage]:
            config.inverse_dwt_to_pixels(buffers, coefficients, buffers.strips, pixels, channels)
