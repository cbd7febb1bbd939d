"""What passes from a data set to the decoder: the steps of an epoch, and the inputs of each batch."""

from __future__ import annotations

import os
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

import inbounds as ib
from inbounds import image
from inbounds.image.io.urls import StorageOptions, redact
from inbounds.image.pixels.framing import Framing
from inbounds.image.pixels.tensor import TensorSpec

_NAMES_IN_DIGEST = 4096


class Reading(NamedTuple):
    """The loader's options for reading files and slides."""

    device: str
    max_bytes: int
    """A larger file is left to the decoder, which reads only the parts that it needs."""
    limits: image.Limits
    storage_options: StorageOptions
    uses_pillow: bool
    keeps_values: bool = False
    """If true, Pillow's scaling of a PGM or PPM file to the range of its type is undone."""

    def of_column(self, number: int) -> Reading:
        """Return the options for the images, which are column 0, or for a target."""
        return self._replace(keeps_values=True) if number else self


class Output(NamedTuple):
    """One tensor of a batch, and the options by which it is decoded."""

    spec: TensorSpec
    dtype: torch.dtype | None
    """If this is None, the tensor has `int64` for files of integers, and otherwise `float32`."""
    device: torch.device
    options: Mapping[str, Any]
    """These are arguments of `parse_headers`."""

    def typed(self, has_floats: bool) -> Output:
        if self.dtype is not None:
            return self
        name = "float32" if has_floats else "int64"
        return self._replace(spec=self.spec._replace(dtype=np.dtype(name)), dtype=getattr(torch, name))

    def allocate(self, extents: tuple[int, ...]) -> torch.Tensor:
        """A batch with no good file has no known number of channels, and is given one."""
        return torch.empty([max(each, 1) for each in extents], dtype=self.dtype, device=self.device)


class Inputs(ABC):
    """The images of a batch, or one of its targets, ready to be decoded."""

    fallbacks: list[str]
    """The format of each file that Pillow has decoded."""
    name: Callable[[int], str]

    def name_of(self, position: int) -> str:
        return self.name(position)

    @abstractmethod
    def decode(self, output: Output, framing: Framing) -> tuple[torch.Tensor, dict[int, Exception]]:
        """Return the tensor, and the error of each bad input by its position, with its name in it."""


class ReadBatch(NamedTuple):
    indices: ib.Array
    inputs: list[Inputs]
    """The images come first, and then each target."""
    labels: Any
    """A tensor or an array with a row for each sample, or an array of any objects."""
    has_labels: bool
    """If false, `labels` only tells the samples apart."""
    errors: Mapping[int, Exception] = {}
    """The samples that are known to be bad, by position."""
    names: Callable[[int], str] | None = None
    """The name of the sample at a position, if its index would mean nothing to the user."""


class Step(NamedTuple):
    read: Callable[[threading.Event], ReadBatch]
    """It may give up once the event is set."""
    cursor: dict[str, Any]
    """With the number of batches done, the data set needs this to go on after this batch."""


@dataclass
class Position:
    """How far an epoch has come."""

    epoch: int
    batches: int = 0
    cursor: dict[str, Any] = field(default_factory=dict)
    is_finished: bool = False


class Batching(NamedTuple):
    batch_size: int
    shuffle: bool
    drop_last: bool

    def count(self, samples: int) -> int:
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)


class DataSet(ABC):
    """The samples of a loader, with the options that decide their order."""

    needs_reading = True
    """If false, the bytes of a step are in memory already, so there is no use in reading it ahead."""
    runs_user_code = False
    """Whether reading a step calls a function of the user's."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the samples of this rank in an epoch, or raise a TypeError if that is unknown."""

    @abstractmethod
    def steps(self, start: Position, seed: int) -> Generator[Step, None, None]:
        """Return the remaining batches of an epoch."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return what must be unchanged for an epoch to be resumed."""

    @property
    def is_split(self) -> bool:
        """Whether other ranks count on this one to give as many batches as they do."""
        return process_ranks()[1] > 1


def order_digest(files: Any) -> str:
    """Return a checksum of the order of some paths or bytes, which stays if their folder is moved."""
    names = [_name(files[at]) for at in range(0, len(files), len(files) // _NAMES_IN_DIGEST + 1)]
    shared = len(os.path.commonprefix(names))  # noqa: RUF071
    return f"{zlib.crc32(ascii([each[shared:] for each in names]).encode()):08x}"


def _name(file: Any) -> str:
    if isinstance(file, str | os.PathLike):
        return redact(os.fsdecode(file))
    return str(len(file)) if isinstance(file, bytes) else ""


def process_ranks() -> tuple[int, int]:
    """Return this process's rank and the size of its default group, which is 1 if there is none."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def named(error: Exception, name: str) -> Exception:
    """Return an error of a file that has the file's name in it."""
    if isinstance(error, image.DecodeError):
        return image.DecodeError(error.kind, error.cause, error.offset, name)
    if isinstance(error, OSError):
        error.filename = error.filename or (name if error.errno else None)
    return error
