"""Walks a source tree, makes a job of each file, and makes the same folders in the destination."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from inbounds.archive.exclusions import Exclusions
from inbounds.archive.jobs import Job
from inbounds.archive.output_names import choose_stems
from inbounds.archive.results import FileResult, Status
from inbounds.archive.sidecars import SidecarIndex
from inbounds.fileio.atomic_write import is_temporary, sync_folder
from inbounds.fileio.errors import describe_error
from inbounds.fileio.extended_attributes import add_attributes, read_attributes
from inbounds.fileio.output_paths import check_can_make
from inbounds.fileio.permissions import make_folder_like, permission_limit, restrict_permissions


class _Folder(NamedTuple):
    source: Path
    output_folder: Path
    ancestors: tuple[Path, ...]
    """The real paths of the folders through which the walk came, ending with this one."""


class SourceTree:
    """The result of the walk. Links are followed, but never in a loop or into the destination."""

    def __init__(self, source: Path, destination: Path, exclusions: Exclusions, dry_run: bool) -> None:
        self.jobs: list[Job] = []
        self.excluded: list[Job] = []
        """The jobs that the excluded entries would have. Their outputs' names stay reserved."""
        self.rejected: list[FileResult] = []
        """The entries that were excluded, skipped or failed, and so have no job."""
        self.output_folders: list[Path] = []
        self._source, self._destination = source, destination
        self._exclusions, self._dry_run = exclusions, dry_run
        self._real_source, self._real_destination = _real_path(source), _real_path(destination)
        self._followed_links: set[Path] = set()
        pending = [_Folder(source, destination, (self._real_source,))]
        while pending:
            folder = pending.pop()
            try:
                pending += reversed(list(self._visit(*folder)))
            except OSError as error:
                self._reject(Path(error.filename or folder.source), Status.FAILED, describe_error(error))
        for parent in () if dry_run else {each.parent for each in self.output_folders}:
            with contextlib.suppress(OSError):  # The first write below it will report the error.
                sync_folder(parent)

    def _reject(self, path: Path, status: Status, message: str) -> None:
        self.rejected.append(FileResult(path, status, message=message))

    def _is_in_destination(self, real: Path) -> bool:
        """Either tree may be inside the other. A path that is in both belongs to the inner one."""
        source, destination = self._real_source, self._real_destination
        is_source = real.is_relative_to(source) and source.is_relative_to(destination)
        return real.is_relative_to(destination) and not is_source

    def _visit(self, folder: Path, output_folder: Path, ancestors: tuple[Path, ...]) -> Iterator[_Folder]:
        """Make a folder's output folder and the jobs of its files, and yield its subfolders."""
        with os.scandir(folder) as listing:
            entries = {each.name: each for each in listing if not is_temporary(each.name)}
        names = sorted(entries)
        if not self._is_in_destination(_real_path(output_folder)):
            self._reject(
                folder, Status.FAILED, f"its output {output_folder} leads to the sources, or out of DST"
            )
            return
        self._make_output_folder(folder, output_folder)
        place = folder.relative_to(self._source).parts
        files: dict[str, tuple[Path, int]] = {}
        excluded = []
        for name in names:
            path = folder / name
            if self._exclusions.matches(place, entries[name]):
                self._reject(path, Status.EXCLUDED, "")
                excluded.append(name)
            elif (status := self._stat_or_reject(path, entries[name], ancestors)) is None:
                continue
            elif stat.S_ISDIR(status.st_mode):
                yield _Folder(path, output_folder / name, (*ancestors, _real_path(path)))
            else:
                files[name] = path, status.st_size
        # Excluded files count here too, so that a later run without the patterns gives the same names.
        siblings = sorted([*files, *(name for name in excluded if os.path.isfile(entries[name]))])
        stems, sidecars = choose_stems(folder, siblings, names), SidecarIndex(siblings)
        for name, (path, size) in files.items():
            self.jobs.append(
                Job(path, output_folder, name, size, stems[name], sidecars.find(name, stems[name]))
            )
        self.excluded += [Job(folder / name, output_folder, name, 0) for name in excluded]

    def _make_output_folder(self, folder: Path, output_folder: Path) -> None:
        if self._dry_run:
            check_can_make(output_folder)
            return
        make_folder_like(output_folder, [folder])
        # The destination itself may be a shared folder, so it is left alone.
        if output_folder != self._destination:
            restrict_permissions(output_folder, permission_limit(folder, output_folder.parent))
            add_attributes(output_folder, read_attributes(folder), read_attributes(output_folder))
        self.output_folders.append(output_folder)

    def _stat_or_reject(
        self, path: Path, entry: os.DirEntry[str], ancestors: tuple[Path, ...]
    ) -> os.stat_result | None:
        """Return the status of a file or a folder that belongs in the archive. Reject any other entry."""
        is_link = False
        try:
            is_link = entry.is_symlink()
            status = entry.stat()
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
