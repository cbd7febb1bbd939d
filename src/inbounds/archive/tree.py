"""Walks a source tree, makes the same folders in the destination, and makes a job of each file."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from inbounds.archive.jobs import Job
from inbounds.archive.output_names import choose_stems
from inbounds.archive.results import FileResult, Status
from inbounds.archive.sidecars import SidecarIndex
from inbounds.fileio.atomic_write import is_temporary
from inbounds.fileio.errors import describe_error
from inbounds.fileio.extended_attributes import copy_attributes
from inbounds.fileio.permissions import make_folder_like, restrict_permissions


class _Folder(NamedTuple):
    source: Path
    output_folder: Path
    ancestors: tuple[Path, ...]
    """The real paths of the folders through which the walk came, ending with this one."""


class SourceTree:
    """The result of the walk. Links are followed, but never in a loop or into the destination."""

    def __init__(self, source: Path, destination: Path) -> None:
        self.jobs: list[Job] = []
        self.rejected: list[FileResult] = []
        """The entries that were skipped or failed, and so have no job."""
        self.output_folders: list[Path] = []
        self._source, self._destination = source, destination
        self._real_source, self._real_destination = _real_path(source), _real_path(destination)
        self._followed_links: set[Path] = set()
        pending = [_Folder(source, destination, (self._real_source,))]
        while pending:
            folder = pending.pop()
            try:
                pending += reversed(list(self._visit(*folder)))
            except OSError as error:
                self._reject(Path(error.filename or folder.source), Status.FAILED, describe_error(error))

    def _reject(self, path: Path, status: Status, message: str) -> None:
        self.rejected.append(FileResult(path, status, message=message))

    def _is_in_destination(self, real: Path) -> bool:
        """Either tree may be inside the other. A path that is in both belongs to the inner one."""
        source, destination = self._real_source, self._real_destination
        is_source = real.is_relative_to(source) and source.is_relative_to(destination)
        return real.is_relative_to(destination) and not is_source

    def _visit(self, folder: Path, output_folder: Path, ancestors: tuple[Path, ...]) -> Iterator[_Folder]:
        """Make a folder's output folder and the jobs of its files, and yield its subfolders."""
        names = sorted(name for name in os.listdir(folder) if not is_temporary(name))
        if not self._is_in_destination(_real_path(output_folder)):
            self._reject(
                folder, Status.FAILED, f"its output {output_folder} leads to the sources, or out of DST"
            )
            return
        make_folder_like(output_folder, [folder])
        if (
            output_folder != self._destination
        ):  # The destination itself may be a shared folder, so it is left alone.
            restrict_permissions(output_folder, folder)
            copy_attributes(folder, output_folder)
        self.output_folders.append(output_folder)
        sizes = {}
        for name in names:
            if (status := self._stat_or_reject(folder / name, ancestors)) is None:
                continue
            if stat.S_ISDIR(status.st_mode):
                yield _Folder(folder / name, output_folder / name, (*ancestors, _real_path(folder / name)))
            else:
                sizes[name] = status.st_size
        stems = choose_stems(folder, list(sizes), names)
        sidecars = SidecarIndex(sizes)
        for name, size in sizes.items():
            self.jobs.append(
                Job(folder / name, output_folder, name, size, stems[name], sidecars.find(name, stems[name]))
            )

    def _stat_or_reject(self, path: Path, ancestors: tuple[Path, ...]) -> os.stat_result | None:
        """Return the status of a file or a folder that belongs in the archive. Reject any other entry."""
        is_link = os.path.islink(path)
        try:
            status = path.stat()
        except OSError as error:
            self._reject(path, Status.FAILED, "a broken link: " * is_link + describe_error(error))
            return None
        is_folder = stat.S_ISDIR(status.st_mode)
        real = _real_path(path) if is_link or is_folder else None
        if real == self._real_destination:
            self._reject(path, Status.SKIPPED, "it is the destination")
        elif real and any(ancestor.is_relative_to(real) for ancestor in ancestors):
            self._reject(path, Status.SKIPPED, "a link to a folder that holds it")
        elif real and self._is_in_destination(real):
            self._reject(path, Status.FAILED, "it links into the destination, where it could be overwritten")
        elif is_link and is_folder and self._was_followed(path, ancestors[-1]):
            self._reject(path, Status.SKIPPED, "a link that has been followed by another path")
        elif not is_folder and not stat.S_ISREG(status.st_mode):
            self._reject(path, Status.SKIPPED, "not a regular file")
        else:
            return status
        return None

    def _was_followed(self, link: Path, real_folder: Path) -> bool:
        """Note a visit to a link, and return whether the walk has reached it through other links before.

        Folders that link to each other have exponentially many paths. So a link is followed from its own
        place in the tree, and from only one path that leads through other links.
        """
        location = real_folder / link.name
        if location == self._real_source / link.relative_to(self._source):
            return False
        was_followed = location in self._followed_links
        self._followed_links.add(location)
        return was_followed


def _real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))
