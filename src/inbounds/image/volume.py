"""The public `read_dicom` and `list_series`, and the `Volume` and `Series` that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.image.core.arguments import Color
from inbounds.image.io.urls import StorageOptions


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
    datasets: Sequence[Any] = field(repr=False)
    """For each frame, its file's `pydicom.Dataset` up to the pixel data. It is parsed when it is used."""
    errors: tuple[DecodeError, ...] = field(default=(), repr=False)
    """The errors that `partial=True` tolerated. If there are none, the volume is whole."""
    affine: NDArray[np.float64] | None = field(default=None, repr=False)
    """The 4 x 4 matrix that takes (frame, row, column, 1) to the centre of that voxel in the patient.

    The result is (x, y, z, 1) in millimetres, where x grows to the patient's left, y to the back and z to the
    head (LPS). It is None unless the frames lie on one regular grid.
    """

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


@dataclass(frozen=True)
class Series:
    """One volume that `list_series` has found: a whole series, or one of its echoes, phases or localisers."""

    __module__ = "inbounds.image"

    uid: str
    """The SeriesInstanceUID. Like the other texts, it is empty if the files have none."""
    number: int | None
    description: str
    modality: str
    shape: tuple[int, ...]
    """The shape of its `Volume`, as the headers declare it."""
    part: str
    """What tells it from other volumes of its series, such as "localiser" or "EchoNumbers 2"."""
    files: tuple[Any, ...] = field(repr=False, hash=False)
    """Its files in the order of their frames: each one's path, or else the object that was given."""
    study_uid: str
    study_date: str
    """The StudyDate, as "YYYYMMDD"."""
    study_description: str
    patient_id: str = field(repr=False)
    """The PatientID. It is in no message and not in the `repr`, since those end up in logs."""
    _frames: tuple[tuple[int, int], ...] | None = field(default=None, repr=False)
    """For each frame, the index of its file and its index there; or None if it has all the files' frames."""


def list_series(
    paths: Any,
    *,
    partial: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> list[Series]:
    """List the volumes in some DICOM files and folders, from their headers alone.

    `paths` is what `read_dicom` takes, and `read_dicom` takes each item. They are in the order of study and
    series number. Second copies and files without an image are passed over; so are damaged and unreadable
    ones with `partial`, which are otherwise an error. It needs the extra `inbounds[dicom]`.
    """
    found: list[Series] = load(".containers.dicom.listing").list_series(
        paths, partial, limits, storage_options
    )
    return found


def read_dicom(
    paths: Any,
    device: str = "cpu",
    frames: Any = None,
    rescale: bool = False,
    *,
    series: Series | str | int | None = None,
    display: bool = False,
    partial: bool = False,
    color: Color = None,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> Volume:
    """Read a DICOM file or series, decoded as one batch and sorted along the slice normal.

    `paths` is a file, a folder, a DICOMDIR, bytes or a `pydicom.Dataset`, or any number of them; or an item
    of `list_series`. If they hold several series, `series` chooses one: by such an item, or by its UID,
    description or number. `frames` is an index, a slice or a list of indices into the sorted frames. Frames
    of several volumes, such as two echoes or a localiser, are an error unless it is "all". `rescale` gives
    floats, with each frame's own slope and intercept or Modality LUT applied. `display` gives what a viewer
    shows, as floats from 0 to 1, with windows, inversion and palettes applied too. With `partial`, damaged
    files give what they can, and the volume lists their errors. `color` says what three samples are, if the
    caller knows better than the files. `limits` bound the whole call. A path may be a URL, for which
    `storage_options` go to fsspec. It needs the extra `inbounds[dicom]`.
    """
    read = load(".containers.dicom.series").read_series
    volume: Volume = read(
        paths, ib.device(device), frames, rescale, display, series, partial, color, limits, storage_options
    )
    return volume
