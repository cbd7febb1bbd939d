"""The second pass of `read_dicom`, over a volume's stored values: its display, or its Modality LUTs."""

import math
from typing import Any, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.image.containers.dicom.columns import Indices
from inbounds.image.containers.dicom.display import GREY, PALETTE, TransformPlanner
from inbounds.image.containers.dicom.display_kernels import frame_places
from inbounds.image.containers.dicom.transforms import Step
from inbounds.image.containers.dicom.volume_assembly import volume_dtype

Shape: TypeAlias = tuple[int, int, int]


class VolumeTransform:
    """Creating it reads the attributes and tables, so that their errors come before any decoding."""

    def __init__(
        self, planner: TransformPlanner, photometric: str, stored: np.dtype[Any], displays: bool
    ) -> None:
        self._transforms, self._frames = planner.transforms, np.arange(len(planner.frames))
        self._dtype = np.dtype(np.float32) if displays else volume_dtype([stored], rescales=True)
        self.photometric, self._expansion = photometric, 1
        if not displays:
            self._step = Step.RESCALE
            planner.plan_modality(self._frames)
        elif photometric == PALETTE:
            self._step, self.photometric = Step.PALETTE, "RGB"
            planner.plan_palettes(self._frames)
            self._expansion = int((channels := self._transforms.palette_channels)[0])
            if (differs := channels != channels[0]).any():
                raise planner.frames.error(
                    int(differs.argmax()), "only some palettes of the series have alpha"
                )
        else:
            self._step, self.photometric = Step.DISPLAY, "MONOCHROME2" if photometric in GREY else photometric
            planner.plan_display(self._frames, share_window=True)
        self.bytes_per_sample = self._expansion * self._dtype.itemsize
        """The size of what each stored value becomes."""

    def apply(self, stored: ib.Array, shape: Shape, blanks: Indices, device: str) -> tuple[ib.Array, Shape]:
        """Make a new flat array from one with frames of this shape, and give it with its frames' shape.

        `blanks` are the frames that gave no samples.
        """
        self._transforms.omit_from_range(blanks)
        starts, whole, uploader = self._frames * math.prod(shape), (0, 0, *shape[:2]), Uploader(device)
        places = frame_places(starts, np.array(shape), np.array(whole), starts * self._expansion)
        out = ib.empty(len(stored) * self._expansion, self._dtype, device)
        try:
            self._transforms.apply(self._step, uploader, out, stored, places, self._frames)
        finally:  # The uploader's buffers must outlive their copies.
            ib.Event(device).record().synchronize()
        return out, (*shape[:2], shape[2] * self._expansion)
