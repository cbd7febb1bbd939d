"""Launches the forward colour transform, wavelet and quantisation over the decoder's own tables."""

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.image.codecs.jpeg2000 import descriptors
from inbounds.image.codecs.jpeg2000.chunk import STAGE_NAMES
from inbounds.image.codecs.jpeg2000.descriptors import STAGES, Section, StripStage
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import ChunkLayout
from inbounds.image.codecs.jpeg2000.encoder.wavelet import serial, warp
from inbounds.image.codecs.jpeg2000.encoder.wavelet.level_io import pixels_to_samples, quantise
from inbounds.image.codecs.jpeg2000.launch_config import warp_grid
from inbounds.image.codecs.jpeg2000.wavelet.warp import WARPS


def forward_transform(
    pixels: ib.Array, layout: ChunkLayout, uploader: Uploader, factors: ib.Array | None
) -> ib.Array:
    """Return the quantisation indices. The 9/7 wavelet needs `factors`, by level, image and orientation."""
    plan, config, (levels, outputs, all_strips) = layout.plan, layout.config, layout.wavelet_tables
    dtype = (
        np.float32
        if factors is not None
        else np.int32
        if plan.variants & descriptors.WIDE_COEFFICIENTS
        else np.int16
    )
    coefficients = ib.empty(plan.totals[Section.COEFFICIENTS], dtype, uploader.device)
    factors = None if factors is None else uploader.upload(factors)
    for stage in range(STAGES):
        if plan.stage_starts[stage] == plan.stage_starts[stage + 1]:
            continue
        strips = all_strips[plan.stage_starts[stage] : plan.stage_starts[stage + 1]]
        own = None if factors is None else factors[max(stage - StripStage.LEVEL, 0)]
        each_strip = len(strips), config.output_threads
        with ib.span(STAGE_NAMES[stage]):
            if stage == StripStage.OUTPUT:
                own = None if len(levels) else own
                pixels_to_samples[each_strip](coefficients, pixels, outputs, strips, own, *config.strip_size)
                continue
            source = pixels if stage < StripStage.LEVEL else None
            channels = 3 if stage == StripStage.FUSED_COLOR else 1
            launch = (
                serial.forward_dwt.forall(len(strips))
                if config.lanes == 1
                else warp.forward_dwt[warp_grid(len(strips), WARPS)]
            )
            launch(coefficients, source, levels, outputs, strips, own if ib.settings.fuse else None, channels)
            if own is not None and not ib.settings.fuse:
                quantise[each_strip](coefficients, levels, strips, own, *config.strip_size)
    return coefficients if factors is None else coefficients.view(np.int32)
