"""Reads the headers of a batch: the scanner takes all the files that it can, and pydicom takes the others."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.streams import take
from inbounds.image.containers.dicom.budget import HEADER_ALLOWANCE, Budget
from inbounds.image.containers.dicom.columns import Indices, batches_of, starts_of
from inbounds.image.containers.dicom.deflate import inflate
from inbounds.image.containers.dicom.elements import IMPLICIT, vr_code
from inbounds.image.containers.dicom.headers import Headers, Values
from inbounds.image.containers.dicom.lazy_datasets import LazyDatasets
from inbounds.image.containers.dicom.matches import Match
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.scanner import FileLayout, Status, scan_headers
from inbounds.image.containers.dicom.source import Sources, copy_ranges, not_dicom
from inbounds.image.core.sniff import HEAD_SIZE, FileType, file_type

# Most headers are shorter. Of the other files, twice as much is read until it suffices.
_HEAD_BYTES = 1 << 14
_BATCH_BYTES = 1 << 24


class HeaderReader:
    """Reads a query's attributes from some files when it is created. No file's contents make it raise."""

    def __init__(self, sources: Sources, query: Query, budget: Budget, keeps_datasets: bool = False) -> None:
        self.sources, self._query, self._budget, self._keeps_datasets = sources, query, budget, keeps_datasets
        self.errors: dict[int, DecodeError] = {}
        """The files whose headers could not be read, except those that `sources` has errors for."""
        self.other_types: dict[int, FileType] = {}
        """The files among `errors` that are not DICOM."""
        self.damage: dict[int, DecodeError] = {}
        """The deflated files that end early, and were read as far as they go."""
        self._layouts = np.zeros(len(sources), FileLayout.dtype)
        self._parts: list[Values] = []
        self._heads: list[tuple[Indices, Any]] = []
        self._parsed: dict[int, Any] = {}
        self._sequence_tags = np.zeros(0, np.int64)
        with ib.span("DICOM headers"):
            self._read_all()
        self.headers = Headers(query, self._layouts, self._parts)
        self._parts.clear()

    def datasets(self, files: Indices) -> LazyDatasets:
        """The data sets of some files, which may be repeated. The reader must have been told to keep them."""
        distinct, owners = np.unique(files, return_inverse=True)
        layouts, rows = self._layouts[distinct], np.full(len(self.sources), -1)
        lengths = layouts["header_end"] * (layouts["status"] == Status.SCANNED)
        buffer, starts = np.empty(lengths.sum(), np.uint8), starts_of(lengths)
        rows[distinct] = np.arange(len(distinct))
        for members, heads in self._heads:
            (at,) = (rows[members] >= 0).nonzero()
            wanted = rows[members[at]]
            copy_ranges(buffer, starts[wanted], heads, at, np.zeros_like(at), lengths[wanted])
        parsed = {int(rows[file]): each for file, each in self._parsed.items() if rows[file] >= 0}
        return LazyDatasets(ib.Slices(buffer, starts, lengths), parsed, owners)

    def _read_all(self) -> None:
        sources, status = self.sources, self._layouts["status"]
        status[list(sources.datasets)] = Status.DECLINED
        for files, contents in sources.held(
            np.flatnonzero(~sources.is_on_disk & (status != Status.DECLINED))
        ):
            self._scan(files, contents, sources.sizes[files])
        pending, lengths = np.flatnonzero(sources.is_on_disk & (sources.errors == 0)), _HEAD_BYTES
        while len(pending):
            self._scan_heads(pending, np.minimum(lengths, sources.sizes[pending]))
            pending = np.flatnonzero((status == Status.INCOMPLETE) & (sources.errors == 0))
            needed = self._layouts["header_end"][pending]
            lengths = np.minimum(2 * needed, HEADER_ALLOWANCE + self._budget.left)
        for file in np.flatnonzero((status == Status.DEFLATED) | (status == Status.DECLINED)).tolist():
            if file not in self.errors:
                self._read_alone(file)

    def _scan_heads(self, files: Indices, lengths: Indices) -> None:
        for part in batches_of(lengths, _BATCH_BYTES):
            readable, heads = self.sources.read_heads(files[part], lengths[part])
            if len(readable):
                self._scan(readable, heads, self.sources.sizes[readable])

    def _scan(self, files: Indices, heads: Any, sizes: Indices, is_inflated: bool = False) -> None:
        """Set the layouts of some files from their first bytes, and keep the scanned files' values."""
        no_room = np.zeros((len(files) + 1, 3), np.int64)
        layouts, used, _ = self._launch(heads, sizes, no_room, is_inflated)
        if (layouts["status"] == Status.NEEDS_SEQUENCE_TAGS).any():
            self._sequence_tags = load(".containers.dicom.parsing").sequence_tags()
            layouts, used, _ = self._launch(heads, sizes, no_room, is_inflated)
        for row in np.flatnonzero(~layouts["has_prefix"]).tolist():
            if (found := file_type(bytes(heads[row][:HEAD_SIZE]))) is not FileType.DICOM:
                file, layouts["status"][row] = int(files[row]), Status.DECLINED
                self.other_types[file], self.errors[file] = found, not_dicom(found, self.sources.names[file])
        self._charge(layouts)
        self._layouts[files] = layouts
        if len(rows := np.flatnonzero(layouts["status"] == Status.SCANNED)):
            if len(rows) < len(files):
                files, heads, sizes, used = files[rows], take(heads, rows), sizes[rows], used[rows]
            shares = np.concatenate([no_room[:1], used.cumsum(axis=0)])
            values = self._launch(heads, sizes, shares, is_inflated)[2]
            values.matches["file"] = files[values.matches["file"]]
            self._parts.append(values)
            self._heads += [(files, heads)] * self._keeps_datasets

    def _launch(
        self, heads: Any, sizes: Indices, shares: Indices, is_inflated: bool
    ) -> tuple[Any, Any, Values]:
        layouts, used = np.zeros(len(sizes), FileLayout.dtype), np.zeros((len(sizes), 3), np.int64)
        matches, numbers, text = shares[-1].tolist()
        values = Values(np.zeros(matches, Match.dtype), np.zeros(numbers), np.zeros(text, np.uint8))
        query = self._query.nodes, len(self._query.children[()]), self._query.stop_tag
        scan_headers.forall(len(sizes))(
            layouts, used, *values, shares, heads, sizes, *query, self._sequence_tags, is_inflated
        )
        return layouts, used, values

    def _charge(self, layouts: Any) -> None:
        """Charge the budget for the headers of images, and decline those that it cannot hold.

        pydicom meters what it reads, and so gives their errors. It also gets any long inflated header, since
        that may stand for far more objects than the file's size suggests.
        """
        status, spare = layouts["status"], HEADER_ALLOWANCE - layouts["header_end"]
        is_kept = (status == Status.SCANNED) & (layouts["pixel_tag"] != 0)
        self._budget.left += int(spare[is_kept & (spare >= 0)].sum())
        is_read = (status == Status.SCANNED) | (status == Status.INCOMPLETE)
        for row in np.flatnonzero(is_read & (spare < 0)).tolist():
            if layouts["is_inflated"][row] or self._budget.left + spare[row] < 0:
                status[row] = Status.DECLINED
            elif is_kept[row]:
                self._budget.left += int(spare[row])

    def _read_alone(self, file: int) -> None:
        """Read a file that is deflated or declined. Unless it proves to be an image, its cost is refunded."""
        left, layout = self._budget.left, self._layouts[file]
        try:
            if layout["status"] == Status.DEFLATED:
                self._scan_deflated(file)
            if layout["status"] != Status.SCANNED:
                self._budget.left = left
                self._parse(file)
        except DecodeError as error:
            self.errors[file], layout["pixel_tag"] = error.with_traceback(None), 0
        if not layout["pixel_tag"]:
            self._budget.left = left

    def _scan_deflated(self, file: int) -> None:
        self._budget.add_file()
        with self.sources.source(file).as_file() as stream:
            start = int(self._layouts["data_start"][file])
            data, damage = inflate(stream, start, self.sources.names[file], self._budget)
        if not damage:
            self._scan(np.array([file]), [data], np.array([len(data)]), is_inflated=True)
        if self._layouts["status"][file] == Status.SCANNED and self._layouts["pixel_tag"][file]:
            self.sources.hold(np.array([file]), [data])

    def _parse(self, file: int) -> None:
        parsing, datasets = load(".containers.dicom.parsing"), load(".containers.dicom.datasets")
        layout, name, source = self._layouts[file], self.sources.names[file], self.sources.source(file)
        layout["status"], layout["pixel_tag"] = Status.DECLINED, 0
        self._budget.add_file()
        if (dataset := self.sources.datasets.get(file)) is not None:
            pixels = datasets.pixel_element_of(dataset, name)
        else:
            dataset, pixels, _, damage = parsing.parse(source, self._budget, whole=False)
            self.damage |= {file: damage} if damage else {}
        is_implicit, is_little_endian = dataset.original_encoding
        layout["is_implicit"], layout["is_big_endian"] = bool(is_implicit), is_little_endian is False
        self._parts.append(datasets.values_of(dataset, self._query, file))
        if pixels:
            layout["pixel_tag"], layout["pixel_vr"] = (
                pixels.tag,
                vr_code(pixels.vr) if pixels.vr else IMPLICIT,
            )
            layout["pixel_start"], layout["pixel_length"] = pixels.start, pixels.length
            if pixels.source is not source:
                self.sources.hold(np.array([file]), [pixels.source.data])
            if self._keeps_datasets:
                self._parsed[file] = parsing.without_pixels(dataset, name, file in self.sources.datasets)
