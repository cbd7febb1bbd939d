"""Writes each converted image to its output path, and reports the result for each file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from inbounds.fileio.atomic_write import atomic_write
from inbounds.fileio.inputs import Location

T = TypeVar("T")


class ConversionResult(NamedTuple):
    path: Location
    """The source file, or the output if writing that failed."""
    error: Exception | None = None
    omitted: str = ""
    """The metadata that the output lacks, as a list in words."""


def write_outputs(
    sources: Sequence[Location],
    output_paths: Sequence[Path],
    images: Iterable[T | Exception],
    write: Callable[[BinaryIO, T], str],
) -> Iterator[ConversionResult]:
    """Write each image as it arrives. `write` returns the metadata that it omits."""
    for source, output_path, image in zip(sources, output_paths, images, strict=True):
        if isinstance(image, Exception):
            yield ConversionResult(source, image)
            continue
        try:
            with atomic_write(output_path, source) as file:
                result = ConversionResult(source, omitted=write(file, image))
        except Exception as error:  # One file's error, of any class, must not stop the others.
            result = ConversionResult(output_path if isinstance(error, OSError) else source, error)
        yield result
