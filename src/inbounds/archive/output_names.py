"""Chooses the name of each output, so that no two share one and none promises other contents."""

import functools
import itertools
import os
import re
from collections import Counter
from pathlib import Path

from inbounds.archive.jobs import OUTPUT_SUFFIXES, Job
from inbounds.archive.sidecars import DICOM_SUFFIXES, SidecarIndex, image_suffixes
from inbounds.fileio.errors import UsageError
from inbounds.fileio.output_paths import check_output_paths, names_folder, normalise_name
from inbounds.image.core.registry import formats
from inbounds.image.core.sniff import FileType, file_type_at

_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z][A-Za-z0-9]{0,4}\Z", re.DOTALL)
"""An extension starts with a letter, so the last number of a UID or of "scan.001" is not one."""

_EQUIVALENT_SUFFIXES = {".jph": (".jph",), ".j2c": (".j2c", ".jhc", ".j2k", ".jpc"), ".dcm": DICOM_SUFFIXES}
"""The suffixes that a named output may have, by the one that it would get in a folder."""
_OTHER_FORMAT_SUFFIXES = (
    *(".avif", ".bmp", ".exr", ".gif", ".heic", ".heif", ".jls", ".jpm", ".jxl", ".mj2", ".png", ".webp"),
    *(".pbm", ".pgm", ".pnm", ".ppm", ".ndpi", ".svs", ".tif", ".tiff", ".gz", ".npy", ".pdf", ".zip"),
)
"""The suffixes of common formats that have no codec here. One that names no format, such as .bin, is free."""


def choose_stems(folder: Path, files: list[str], entries: list[str]) -> dict[str, str]:
    """Return the stem that each file's output has if it is an image. `entries` lists the whole folder.

    Files that would get one name, as a.jpg and a.jp2 would, keep their extensions in it: a.jpg.jph. Only
    files that share a stem are opened.
    """
    stems = {name: _EXTENSION.sub("", name) for name in entries}
    stem_counts = Counter(map(normalise_name, stems.values()))
    shared = [name for name in files if stem_counts[normalise_name(stems[name])] > 1]
    suffixes = {name: OUTPUT_SUFFIXES.get(_sniff(folder / name)) for name in shared}
    outputs = {name: stems[name] + suffix for name, suffix in suffixes.items() if suffix}
    outputs = {name: output for name, output in outputs.items() if output != name}
    name_counts = Counter(map(normalise_name, [*entries, *outputs.values()]))
    taken = set(stem_counts)
    for name, output in outputs.items():
        if name_counts[normalise_name(output)] > 1:
            candidates = itertools.chain([name], (f"{name}~{number}" for number in itertools.count(2)))
            stems[name] = next(stem for stem in candidates if normalise_name(stem) not in taken)
            taken.add(normalise_name(stems[name]))
    return stems


def possible_stems(name: str) -> list[str]:
    """Return the stems that `choose_stems` may give a file, depending on what else its folder holds."""
    return [_EXTENSION.sub("", name), name, f"{name}~2"]


def jobs_for_files(sources: list[Path], destination: str, force: bool) -> list[Job]:
    """Return the jobs of files that are named one by one. Raise UsageError if they would lose a file."""
    if names_folder(destination) or not Path(destination).suffix:
        output_paths = [Path(destination, _output_name(source)) for source in sources]
    else:
        _check_named_output(sources, destination)
        output_paths = [Path(destination)]
    check_output_paths(sources, output_paths)
    for output_path in output_paths:
        if os.path.lexists(output_path) and not force:
            raise UsageError(f"{output_path} exists; give force=True to replace it")
    sidecars, jobs = functools.cache(_index_sidecars), []
    for source, output_path in zip(sources, output_paths, strict=True):
        size = os.path.getsize(source) if os.path.isfile(source) else 0
        sidecar = sidecars(source.parent).find(source.name, output_path.stem)
        jobs.append(Job(source, output_path.parent, output_path.name, size, sidecar=sidecar))
    return jobs


def _index_sidecars(folder: Path) -> SidecarIndex:
    try:
        return SidecarIndex(os.listdir(folder))
    except OSError:  # A file can be readable in a folder that cannot be listed.
        return SidecarIndex([])


def _output_name(source: Path) -> str:
    source_type = _sniff(source)
    return (
        source.name
        if source_type is FileType.DICOM
        else source.stem + OUTPUT_SUFFIXES.get(source_type, ".jph")
    )


def _check_named_output(sources: list[Path], output: str) -> None:
    if len(sources) > 1:
        raise UsageError(f"{len(sources)} images do not fit in the one file {output}; give a folder")
    check_output_paths(sources, [Path(output)])
    source_type, given = _sniff(sources[0]), Path(output).suffix.lower()
    suffix = ".dcm" if source_type is FileType.DICOM else OUTPUT_SUFFIXES.get(source_type)
    written = (each for format in formats().values() for each in format.output_suffixes)
    names_a_format = given in (*image_suffixes(), *written, *_OTHER_FORMAT_SUFFIXES)
    if suffix and names_a_format and given not in _EQUIVALENT_SUFFIXES[suffix]:
        raise UsageError(f"{sources[0]} becomes a {suffix} file, which does not match the name {output}")


def _sniff(path: Path) -> FileType:
    """Return a file's type. A pipe is not opened, since that would use up its contents."""
    try:
        return file_type_at(path) if path.is_file() else FileType.UNKNOWN
    except OSError:  # The file's job will report the error.
        return FileType.UNKNOWN
