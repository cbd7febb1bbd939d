"""Holds the tables that the display kernels read, and launches those kernels."""

import enum

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.image.containers.dicom import display_kernels as kernels
from inbounds.image.containers.dicom.display_kernels import FrameTransform, grid_for
from inbounds.image.containers.dicom.lookup_tables import LookupTable


class Step(enum.IntEnum):
    """What becomes of a frame's stored values. Each step has a kernel."""

    COPY = 0
    """They are kept, or inverted within their range."""
    RESCALE = 1
    DISPLAY = 2
    PALETTE = 3


class Transforms:
    """The parameters of some frames' steps. Each column has a row for every frame."""

    def __init__(self, count: int) -> None:
        self.rows = np.zeros(count, FrameTransform.dtype)
        self.rows["slope"], self.rows["window"] = 1, np.arange(count)
        self.rows["least_padding"] = np.nan
        self.windows = np.zeros((count, 2))
        self.is_measured = np.zeros(count, bool)
        """Whether a frame's window is the range of its values, and of those of the frames that share it."""
        self.palette_channels = np.zeros(count, np.int64)
        self.table_bytes = 0
        self._starts: dict[bytes, int] = {}

    def set_table(self, field: str, frames: ib.Array, table: LookupTable) -> None:
        """Give some frames a table, in a field of their `FrameTransform`s."""
        data = table.entries.astype(np.uint16).tobytes()
        if data not in self._starts:  # The files of a series nearly always repeat one table.
            self._starts[data] = self.table_bytes // 2
            self.table_bytes += len(data)
        self.rows[field][frames] = self._starts[data], len(table.entries), table.first, table.white

    def omit_from_range(self, frames: ib.Array) -> None:
        """Keep some frames' values out of any measured window."""
        self.rows["least_padding"][frames], self.rows["greatest_padding"][frames] = -np.inf, np.inf

    def apply(
        self,
        step: Step,
        uploader: Uploader,
        out: ib.Array,
        stored: ib.Array,
        places: ib.Array,
        frames: ib.Array,
    ) -> None:
        """Queue one step for some frames, from a flat array to another. Each has a `FramePlace`."""
        rows, grid = self.rows.take(frames), grid_for(places, uploader.device)
        entries = np.frombuffer(b"".join(self._starts) or bytes(2), np.uint16)
        own_places, own_rows, entries, windows = uploader.upload_all(places, rows, entries, self.windows)
        arguments = out, stored, own_places, own_rows
        if step is Step.COPY:
            kernels.copy_frames[grid](*arguments)
        elif step is Step.RESCALE:
            kernels.rescale_frames[grid](*arguments, entries)
        elif step is Step.PALETTE:
            kernels.apply_palettes[grid](*arguments, entries, int(self.palette_channels[frames[0]]))
        else:
            if (measured := np.flatnonzero(self.is_measured[frames])).size:
                some = uploader.upload_all(places.take(measured), rows.take(measured))
                kernels.widen_windows[grid_for(places[measured], uploader.device)](
                    windows, stored, *some, entries
                )
            has_tables = any(rows[field]["size"].any() for field in ("modality", "voi", "presentation"))
            kernels.display_frames[grid](
                *arguments, windows, entries, not (has_tables or rows["is_sigmoid"].any())
            )
