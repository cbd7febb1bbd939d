"""The result of a read, into which the selected parts of chunks are copied."""

import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.plugins.zarr.boxes import Boxes, copy_boxes
from inbounds.plugins.zarr.layout import Layout
from inbounds.plugins.zarr.selection import Parts, Shape, dense_strides


class Output:
    def __init__(self, shape: Shape, layout: Layout, fill_value: Any, device: str) -> None:
        self.device, self._chunk, self._itemsize = device, layout.stored_shape, layout.dtype.itemsize
        self._bytes = ib.empty(math.prod(shape) * self._itemsize, np.uint8, device)
        self._fill_bytes = np.array([fill_value], layout.dtype).view(np.uint8)
        self.array = self._bytes.view(layout.dtype).reshape(shape)

    def place(
        self, uploader: Uploader, data: ib.Array, starts: ib.Array, parts: Parts, shape: Shape | None = None
    ) -> None:
        """Queue the copy from decoded chunks, which are at `starts` in a buffer. `shape` overrules theirs."""
        strides = dense_strides(shape or self._chunk) * self._itemsize
        self._copy(uploader, data, starts + parts.firsts @ strides, strides * parts.steps, parts)

    def fill(self, uploader: Uploader, parts: Parts) -> None:
        """Queue the fill value for the parts of chunks that are not stored."""
        if len(parts.targets):
            sources, strides = np.zeros_like(parts.targets), np.zeros_like(parts.steps)
            self._copy(uploader, uploader.upload(self._fill_bytes), sources, strides, parts)

    def _copy(
        self, uploader: Uploader, data: ib.Array, sources: ib.Array, strides: ib.Array, parts: Parts
    ) -> None:
        size = self._itemsize
        boxes = Boxes(sources, parts.targets * size, parts.counts, strides, parts.target_strides * size)
        copy_boxes(uploader, self._bytes, data, boxes, size)
