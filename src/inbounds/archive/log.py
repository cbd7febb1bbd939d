"""The log of a run: a line of JSON for each file, which later runs keep and complete."""

import base64
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Self

from inbounds.archive.flags import with_flags
from inbounds.archive.jobs import OUTPUT_SUFFIXES, Job
from inbounds.archive.results import ArchiveError, FileResult, Status
from inbounds.fileio.atomic_write import atomic_write
from inbounds.fileio.errors import UsageError, describe_error

_LINE_START = b'{"source": '


class ResultLog:
    """A log, which is checked and read when this is made, and written within its `with` block.

    A record is appended only if it tells something new. If that outdates an earlier one, the file is
    rewritten without it at the end, or by the next run if this one is killed.
    """

    _file: BinaryIO

    def __init__(self, path: str, sources: list[Path], destination: str, jobs: list[Job]) -> None:
        self._path, self._folder = Path(path), os.getcwd()
        _check_place(self._path, sources, Path(destination), jobs)
        self._lines: dict[str, bytes] = {}
        """The latest record of each source and destination."""
        self._sources, self._destination = list(map(self._absolute, sources)), self._absolute(destination)
        self._destination_fields = self._path_fields("destination", Path(os.path.realpath(destination)))
        self._unconfirmed: set[str] = set()
        """The keys of the earlier records for this destination that no result of this run has met."""
        self._outputs: set[str] = set()
        self._whole_bytes, self._has_outdated = 0, False
        try:
            if self._path.is_file():
                self._read()
        except OSError as error:
            raise UsageError(f"cannot read the log {path}: {describe_error(error)}") from None

    def _read(self) -> None:
        with open(self._path, "rb") as file:
            for line in file:
                # A kill may cut the last line short, and a power cut may leave zeros in its place.
                if not line.endswith(b"\n") and _LINE_START.startswith(
                    line.rstrip(b"\0")[: len(_LINE_START)]
                ):
                    return
                try:
                    self._keep(key := _key(record := json.loads(line)), line)
                    _check_record(record)
                    if _path_in(record, "destination") == _path_in(self._destination_fields, "destination"):
                        self._unconfirmed.add(key)
                except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                    raise UsageError(f"{self._path} exists and is not a log of this command") from None
                self._whole_bytes += len(line)

    def _keep(self, key: str, line: bytes) -> None:
        self._has_outdated |= self._lines.pop(key, None) is not None
        self._lines[key] = line

    def __enter__(self) -> Self:
        try:
            # The names in a closed folder are private, so a new log is too.
            self._file = open(self._path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))
            if self._path.is_file():
                self._file.truncate(self._whole_bytes)
        except OSError as error:
            raise self._write_error(error) from None
        return self

    def add(self, result: FileResult) -> None:
        record = {
            **self._path_fields("source", result.source),
            "status": result.status.value,
            **self._path_fields("output", result.output),
            "message": _as_unicode(with_flags(result.message)),
            "source_bytes": result.source_bytes,
            "output_bytes": result.output_bytes,
            **self._destination_fields,
        }
        self._unconfirmed.discard(key := _key(record))
        self._outputs.add(_path_in(record, "output"))
        if (earlier := self._lines.get(key)) and _is_unchanged(record, json.loads(earlier)):
            return
        record["time"] = datetime.now(UTC).isoformat(timespec="seconds")
        self._keep(key, line := json.dumps(record).encode() + b"\n")
        try:
            self._file.write(line)
            self._file.flush()
        except OSError as error:
            raise self._write_error(error) from None

    def drop_outdated(self) -> None:
        """After a whole run, drop the earlier records that it has not met, unless they still hold."""
        for key in self._unconfirmed:
            if not self._still_holds(json.loads(self._lines[key])):
                del self._lines[key]
                self._has_outdated = True

    def _still_holds(self, record: dict[str, Any]) -> bool:
        """Judge a record that this run has not met. It may be about another tree, or a deleted source."""
        source, output = _path_in(record, "source"), _path_in(record, "output")
        if output:
            return os.path.isfile(output) and output not in self._outputs
        if record["status"] == Status.REMOVED.value:
            return not os.path.lexists(source)
        if any(map(Path(source).is_relative_to, self._sources)):
            return False
        if Path(source).is_relative_to(self._destination):  # It is about a stale output, or an obstacle.
            return os.path.isfile(source) and source not in self._outputs
        return True

    def __exit__(self, *_: object) -> None:
        try:
            with self._file:
                if self._path.is_file():
                    os.fsync(self._file.fileno())
            if self._has_outdated and self._path.is_file():
                with atomic_write(self._path, self._path) as file:
                    file.writelines(self._lines.values())
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise self._write_error(error) from None

    def _absolute(self, path: str | Path) -> str:
        return os.path.normpath(os.path.join(self._folder, path))

    def _path_fields(self, name: str, path: Path | None) -> dict[str, str | None]:
        """Return an absolute path as text and, if it is not UTF-8, its exact bytes too."""
        if path is None:
            return {name: None}
        exact = os.fsencode(self._absolute(path))
        try:
            return {name: exact.decode()}
        except UnicodeDecodeError:
            return {
                name: exact.decode(errors="backslashreplace"),
                f"{name}_base64": base64.b64encode(exact).decode(),
            }

    def _write_error(self, error: OSError) -> ArchiveError:
        return ArchiveError(f"cannot write the log {self._path}: {describe_error(error)}")


def _as_unicode(text: str) -> str:
    """Escape the bytes of a name that are not UTF-8. JSON parsers disagree on Python's stand-ins for them."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _path_in(record: dict[str, Any], name: str) -> str:
    """Return the exact path in one of a record's fields, or "" if it has none."""
    exact = record.get(f"{name}_base64")
    return os.fsdecode(base64.b64decode(exact) if exact else (record.get(name) or "").encode())


def _check_record(record: dict[str, Any]) -> None:
    """Raise an error unless the fields that are read later can be."""
    Status(record["status"])
    _path_in(record, "output")
    if not _path_in(record, "source"):
        raise KeyError("source")


def _key(record: dict[str, Any]) -> str:
    return f"{_path_in(record, 'source')}\0{_path_in(record, 'destination')}"


def _is_unchanged(record: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """Return whether an earlier record still holds. One that tells how an output was made says more."""
    if record["status"] == Status.ALREADY_DONE.value and not record["message"]:
        return all(record[name] == earlier.get(name) for name in ("output", "source_bytes", "output_bytes"))
    if record["status"] == Status.EXCLUDED.value and os.path.isfile(_path_in(earlier, "output")):
        return True
    return record.items() <= earlier.items()


def _check_place(log: Path, sources: list[Path], destination: Path, jobs: list[Job]) -> None:
    """Refuse a log that would change a source, take an output's place, or have no folder."""
    real, real_destination = Path(os.path.realpath(log)), Path(os.path.realpath(destination))
    if log.exists() and not log.is_file() and not log.is_dir():  # It is a pipe or a terminal.
        return
    if real.is_dir() or real == real_destination:
        raise UsageError(f"the log {log} would take the place of a folder or of the output")
    if not real.parent.is_dir() and not real_destination.is_relative_to(real.parent):
        raise UsageError(f"the folder of the log {log} does not exist")
    is_in_destination = real.is_relative_to(real_destination)
    for source in (Path(os.path.realpath(each)) for each in sources):
        if real.is_relative_to(source) and not (
            is_in_destination and real_destination.is_relative_to(source)
        ):
            raise UsageError(f"the log {log} would be among the sources, which are never changed")
    if is_in_destination:
        place = real.relative_to(real_destination)
        is_copy = sources[0].is_dir() and os.path.lexists(sources[0] / place)
        if is_copy or real.suffix in OUTPUT_SUFFIXES.values() or any(job.name == str(place) for job in jobs):
            raise UsageError(f"the log {log} could take the place of an output; choose another name")
