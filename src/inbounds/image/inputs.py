"""Turns what a user passes into bytes that a kernel can read."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

Input: TypeAlias = bytes | bytearray | memoryview | np.ndarray[Any, Any] | str | os.PathLike[str] | BinaryIO


@dataclass(frozen=True)
class Files:
    contents: list[Any]
    """`bytes`, or flat arrays of them."""
    names: dict[int, str] = field(default_factory=dict)


def read_inputs(inputs: Iterable[Input]) -> Files:
    files = Files(list(inputs))
    if set(map(type, files.contents)) <= {bytes}:
        return files
    for index, item in enumerate(files.contents):
        if isinstance(item, str | os.PathLike):
            files.names[index] = os.fsdecode(item)
            item = Path(files.names[index]).read_bytes()
        elif hasattr(item, "read"):
            if isinstance(name := getattr(item, "name", None), str):
                files.names[index] = name
            item = item.read()
        files.contents[index] = item if type(item) is bytes else _as_bytes(item)
    return files


def _as_bytes(item: Any) -> Any:
    try:
        view = memoryview(item)
    except TypeError:
        expected = "bytes, a path or a file opened in binary mode"
        raise TypeError(f"an image must be {expected}, not {type(item).__name__}") from None
    return np.frombuffer(view.toreadonly(), np.uint8) if view.c_contiguous else view.tobytes()
