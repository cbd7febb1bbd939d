"""The public `read_dicom`, and the `Volume` that it gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.image.core.arguments import Color
from inbounds.image.core.lazy_import import load
from inbounds.image.errors import DecodeError
from inbounds.image.limits import DEFAULT_LIMITS, Limits


@dataclass(frozen=True, eq=False)
class Volume:
    """The frames of a DICOM file or series. NumPy and DLPack take it for its `pixels`."""

    __module__ = "inbounds.image"

    pixels: Any
    """An array of shape (frames, H, W) or (frames, H, W, C), on the device that was asked for."""
    spacing: tuple[float | None, float | None, float | None]
    """The millimetres between frames, rows and columns. Each is None if it is unknown or not uniform."""
    photometric_interpretation: str
    """The photometric interpretation of `pixels`, which is "RGB" for a file in YCbCr."""
    positions: NDArray[np.float64] | None = field(repr=False)
    """The position of each frame's first pixel, in the patient's coordinates."""
    orientation: NDArray[np.float64] | None = field(repr=False)
    """The directions of a row and of a column, as six numbers, if all frames have the same."""
    sources: tuple[tuple[str | None, int], ...] = field(repr=False)
    """For each frame, the name of its file and its index there."""
    datasets: tuple[Any, ...] = field(repr=False)
    """For each frame, its file's `pydicom.Dataset` up to the pixel data."""
    errors: tuple[DecodeError, ...] = field(default=(), repr=False)
    """The errors that `partial=True` tolerated. If there are none, the volume is whole."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.pixels.dtype
        return dtype

    @property
    def device(self) -> str:
        return ib.array_info(self.pixels).device

    def numpy(self) -> NDArray[Any]:
        """The pixels on the host. From a GPU they are copied."""
        return np.asarray(self.pixels if isinstance(self.pixels, np.ndarray) else self.pixels.numpy())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return self.pixels[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and not ib.device_info(self.device).features.host_memory:
            raise ValueError(f"this volume is on {self.device}, so NumPy can have only a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.pixels.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.pixels.__dlpack_device__()

    def __repr__(self) -> str:
        photometric = self.photometric_interpretation
        return f"<Volume of {self.dtype}, shape {self.shape}, {photometric}, on {self.device}>"


def read_dicom(
    paths: Any,
    device: str = "cpu",
    frames: Any = None,
    rescale: bool = False,
    *,
    partial: bool = False,
    color: Color = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Volume:
    """Read a DICOM file or series, decoded as one batch and sorted along the slice normal.

    `paths` is a file, a folder, bytes or a `pydicom.Dataset`, or any number of them from one series.
    `frames` is an index, a slice or a list of indices into the sorted frames. Frames of several volumes, such
    as two echoes or a localiser, are an error unless it is "all". `rescale` gives floats, with each frame's
    own slope and intercept applied. With `partial`, damaged files give what they can, and the volume lists
    their errors. `color` says what three samples are, if the caller knows better than the files. `limits`
    bound the whole call. It needs the extra `inbounds[dicom]`.
    """
    read = load(".containers.dicom.series").read_series
    volume: Volume = read(paths, ib.device(device), frames, rescale, partial, color, limits)
    return volume
