"""Walks a folder tree, and gives each file an output that is no other's, and no source."""

import itertools
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from inbounds.cli.archive.jobs import SUFFIXES, Job, Outcome, Status
from inbounds.cli.messages import reason
from inbounds.cli.outputs import comparable, is_temporary
from inbounds.cli.permissions import make_folder_like, restrict
from inbounds.image.core.sniff import file_type_at

_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z][A-Za-z0-9]{0,4}\Z", re.DOTALL)
"""Not the last number of a UID, or of "scan.001"."""


@dataclass
class Tree:
    source: Path
    destination: Path
    jobs: list[Job] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    """Those of the destination, which have been made."""
    settled: list[tuple[Path, Outcome]] = field(default_factory=list)
    """What cannot be a job."""

    def __post_init__(self) -> None:
        self._from, self._to = _real(self.source), _real(self.destination)
        self._followed: set[Path] = set()
        pending: list[tuple[Path, Path, tuple[Path, ...]]] = [(self.source, self.destination, (self._from,))]
        while pending:
            folder, target, ancestors = pending.pop()
            try:
                pending += reversed(list(self._visit(folder, target, ancestors)))
            except OSError as error:
                self._settle(Path(error.filename or folder), Status.FAILED, reason(error))

    def _settle(self, path: Path, status: Status, note: str) -> None:
        self.settled.append((path, Outcome(status, note)))

    def _is_output(self, real: Path) -> bool:
        """Either tree may be inside the other, and the inner one owns what is in it."""
        is_source = real.is_relative_to(self._from) and self._from.is_relative_to(self._to)
        return real.is_relative_to(self._to) and not is_source

    def _visit(
        self, folder: Path, target: Path, ancestors: tuple[Path, ...]
    ) -> Iterator[tuple[Path, Path, tuple[Path, ...]]]:
        """Notes the jobs of a folder's files, and gives its folders."""
        names = sorted(name for name in os.listdir(folder) if not is_temporary(name))
        if not self._is_output(_real(target)):
            self._settle(folder, Status.FAILED, f"its output {target} leads to the sources, or out of DST")
            return
        make_folder_like(target, [folder])
        if target != self.destination:  # That may be anyone's, but the folders in it are the archive's.
            restrict(target, folder)
        self.folders.append(target)
        sizes = {}
        for name in names:
            if (status := self._examine(folder / name, ancestors)) is None:
                continue
            if stat.S_ISDIR(status.st_mode):
                yield folder / name, target / name, (*ancestors, _real(folder / name))
            else:
                sizes[name] = status.st_size
        stems = choose_stems(folder, list(sizes), names)
        self.jobs += [Job(folder / name, target, name, stems[name], size) for name, size in sizes.items()]

    def _examine(self, path: Path, ancestors: tuple[Path, ...]) -> os.stat_result | None:
        """Of a file or a folder to convert. Links are followed."""
        is_link = os.path.islink(path)
        try:
            status = path.stat()
        except OSError as error:
            self._settle(path, Status.FAILED, "a broken link: " * is_link + reason(error))
            return None
        is_folder = stat.S_ISDIR(status.st_mode)
        real = _real(path) if is_link or is_folder else None
        if real == self._to:
            self._settle(path, Status.SKIPPED, "it is the destination")
        elif real and any(ancestor.is_relative_to(real) for ancestor in ancestors):
            self._settle(path, Status.SKIPPED, "a link to a folder that holds it")
        elif real and self._is_output(real):
            self._settle(path, Status.FAILED, "it links into the destination, where it could be overwritten")
        elif is_link and is_folder and self._is_repeated(path, ancestors[-1]):
            self._settle(path, Status.SKIPPED, "a link that has been followed by another path")
        elif not is_folder and not stat.S_ISREG(status.st_mode):
            self._settle(path, Status.SKIPPED, "not a regular file")
        else:
            return status
        return None

    def _is_repeated(self, link: Path, real_folder: Path) -> bool:
        """Folders that link to each other have countless paths, so one indirect path to a link is enough."""
        place = real_folder / link.name
        if place == self._from / link.relative_to(self.source):
            return False
        is_repeated = place in self._followed
        self._followed.add(place)
        return is_repeated


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def choose_stems(folder: Path, files: list[str], names: list[str]) -> dict[str, str]:
    """For each file's output, should it be an image. `names` are of all that the folder holds.

    Files that would get one name, as a.jpg and a.jp2 would, keep their extensions in it: a.jpg.jph. Only
    files that share a stem are opened.
    """
    stems = {name: _EXTENSION.sub("", name) for name in names}
    sharing = Counter(map(comparable, stems.values()))
    suffixes = {name: _suffix(folder / name) for name in files if sharing[comparable(stems[name])] > 1}
    wanted = {name: stems[name] + suffix for name, suffix in suffixes.items() if suffix}
    wanted = {name: output for name, output in wanted.items() if output != name}
    claims = Counter(map(comparable, [*names, *wanted.values()]))
    taken = set(sharing)
    for name, output in wanted.items():
        if claims[comparable(output)] > 1:
            choices = itertools.chain([name], (f"{name}~{number}" for number in itertools.count(2)))
            stems[name] = next(stem for stem in choices if comparable(stem) not in taken)
            taken.add(comparable(stems[name]))
    return stems


def _suffix(path: Path) -> str | None:
    try:
        return SUFFIXES.get(file_type_at(path))
    except OSError:  # It is reported when its turn comes.
        return None
