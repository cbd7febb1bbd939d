"""Describes decoded images to the resampling kernels, and launches the one that suits them."""

from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.image.pixels.resampling import direct, nearest, separable
from inbounds.image.pixels.resampling.common import ResampleParams

_MAX_IMAGES_PER_LAUNCH = 65535  # The greatest extent of a grid's second axis.


def params_for(shapes: ib.Array, by_depth: bool, is_indexed: Any = False, white: Any = 0) -> ib.Array:
    """Return the `ResampleParams` for each `OutputShape`, without its places or its geometry.

    With `by_depth`, the whole range of the samples is mapped to the range from 0 to 255, unless they are the
    indices of a palette. `white` is 1 for floats that are known to run from 0 to 1.
    """
    params = np.zeros(len(shapes), ResampleParams.dtype)
    for name in ("height", "width", "channels"):
        params[name] = shapes[name]
    # The samples run from `black` to `black + span`. A bad file may claim any depth.
    is_integer = ~shapes["is_float"]
    span = 2.0 ** np.where(is_integer, np.minimum(shapes["bits"], 64), 1) - 1
    black = (span + 1) / -2 * (shapes["signed"] & is_integer)
    params["opaque"], params["gain"], params["white"] = black + span, 1, white
    if by_depth:
        is_scaled = np.logical_not(is_indexed)
        gain = np.where(is_scaled, 255 / span.clip(1), 1)
        params["gain"], params["bias"] = gain, -black * gain * is_scaled
        params["white"] = 255 * np.maximum(params["white"], is_integer & is_scaled)
    return params


class Resampler(NamedTuple):
    """Writes images to the slots of one tensor."""

    out: Any
    channels_last: bool
    affine: ib.Array
    is_nearest: bool
    has_window: bool
    """Whether the params have windows. With `is_nearest` they must."""
    threads: int

    def launch(self, uploader: Uploader, source: ib.Array, params: ib.Array) -> None:
        height, width = self.out.shape[1:3] if self.channels_last else self.out.shape[2:]
        sizes = [(height, width), (width, height)] if self.has_window else [(height, width)]
        channels, (uploaded, affine) = int(params["channels"].max()), uploader.upload_all(params, self.affine)
        options: tuple[Any, ...]
        if self.is_nearest:
            kernel, options, blocks = nearest.resample, (), -(-max(height, width) // nearest.ROWS)
        elif self.threads == 1:
            kernel, options = separable.resample, (self.has_window, span := separable.span_for(channels))
            blocks = max(rows * -(-columns // span) for rows, columns in sizes)
        else:
            is_uniform = channels <= direct.CHANNELS_PER_PASS and (params["channels"] == channels).all()
            kernel, options = direct.resample, (self.has_window, channels if is_uniform else None)
            blocks = max(-(-columns * -(-rows // direct.ROWS) // self.threads) for rows, columns in sizes)
        for first in range(0, len(params), _MAX_IMAGES_PER_LAUNCH):
            some = uploaded[first : first + _MAX_IMAGES_PER_LAUNCH]
            launch = kernel[(blocks, len(some)), self.threads]
            launch(self.out, source, some, affine, self.channels_last, *options)
