"""Finds the frames in the pixel data of some images, and reads them as they are stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.batching.errors import Kind
from inbounds.image.containers.dicom.columns import Indices, expand_runs, groups_of, starts_of
from inbounds.image.containers.dicom.elements import ITEM, SHORT_HEADER
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.items import Items, list_items
from inbounds.image.containers.dicom.source import new_buffer
from inbounds.image.containers.dicom.storage import PixelStorage, file_error, uid_name

_OFFSET = np.dtype("<u4")


class StoredFrames:
    """The frames of some images. Each column has a row for every file of the batch.

    Offset tables are often wrong, so one is used only where frames seem to be missing. Otherwise a compressed
    frame starts with its format's signature.
    """

    def __init__(self, instances: Instances, files: Indices) -> None:
        self.instances, self._sources = instances, instances.sources
        self.counts, self._first_frames = np.zeros((2, len(instances.names)), np.int64)
        """`counts` says how many frames each file has, whole or not."""
        self.damage = instances.errors_of(files, _check_readable)
        """The files that lack samples, as far as that is known without decoding, or that have no frames."""
        # A row for each fragment has its start and size, and one for each frame its range of those rows.
        self._fragments, self._frames = np.zeros((2, 0, 2), np.int64)

        files = files[~np.isin(files, list(self.damage))] if self.damage else files
        is_native = np.array([each.is_native for each in instances.storages], bool)[instances.kinds[files]]
        for kind, at in groups_of(instances.kinds[native := files[is_native]]):
            self.counts[native[at]] = instances.storages[kind].native_count
        self.damage |= instances.errors_of(native, _check_native_size)
        if len(encapsulated := files[~is_native]):
            self._find_encapsulated(encapsulated)
        self.damage |= {file: error for file, error in instances.reader.damage.items() if file in files}

    def _find_encapsulated(self, files: Indices) -> None:
        starts = self.instances.pixel_starts[files]
        items = list_items(self._sources, files, starts, ends := starts + self.instances.pixel_sizes[files])
        is_first = np.diff(items.runs, prepend=-1) != 0
        is_table = is_first & ~items.has_signature
        fragments = items.select(~is_table)
        (firsts,) = (fragments.has_signature | (np.diff(fragments.runs, prepend=-1) != 0)).nonzero()
        bounds = np.append(firsts, len(fragments.runs))
        self._add_frames(files, np.bincount(fragments.runs[firsts], minlength=len(files)), fragments, bounds)

        is_odd = self.counts[files] < self.instances.declared_counts[files]
        is_odd[fragments.runs[fragments.is_truncated]] = True
        for run in np.flatnonzero(is_odd).tolist():
            own = slice(*items.runs.searchsorted([run, run + 1]))
            self._examine(int(files[run]), int(ends[run]), items.select(own))

    def _add_frames(self, files: Indices, counts: Indices, fragments: Items, bounds: Indices) -> None:
        """Give each file so many frames. Frame `i` has the fragments from `bounds[i]` to `bounds[i + 1]`."""
        self.counts[files], self._first_frames[files] = counts, len(self._frames) + starts_of(counts)
        ranges = np.stack([bounds[:-1], bounds[1:]], axis=1) + len(self._fragments)
        self._frames = np.concatenate([self._frames, ranges])
        self._fragments = np.concatenate(
            [self._fragments, np.stack([fragments.starts, fragments.sizes], axis=1)]
        )

    def _examine(self, file: int, end: int, items: Items) -> None:
        """Look for the frames that seem to be missing from a file, and record its damage."""
        instances, storage = self.instances, self.instances.storage(file)
        start, declared = int(instances.pixel_starts[file]), storage.declared_count
        if not len(items.runs) and not ITEM.startswith(self._read(file, start, min(len(ITEM), end - start))):
            cause = f"the pixel data is not compressed, but claims to be {uid_name(storage.syntax)}"
            self.damage[file] = instances.error(file, "damaged", cause)
            return
        has_table = bool(len(items.runs) and not items.has_signature[0])
        fragments = items.select(slice(has_table, None))
        if self.counts[file] < declared:
            has_entries = (
                has_table and items.sizes[0] == _OFFSET.itemsize * declared and not items.is_truncated[0]
            )
            starts = (
                self._listed_starts(file, int(items.starts[0]), declared, end)
                if has_entries
                else items.runs[:0]
            )
            if len(starts) > self.counts[file]:
                fragments = list_items(
                    self._sources, np.full(len(starts), file), starts, np.append(starts[1:], end)
                )
                bounds = fragments.runs.searchsorted(np.arange(len(starts) + 1))
                self._add_frames(np.array([file]), np.array([len(starts)]), fragments, bounds)
                fragments = fragments.select(slice(bounds[-2], None))
            elif len(fragments.runs) == declared:
                self._add_frames(np.array([file]), np.array([declared]), fragments, np.arange(declared + 1))
        if fragments.is_truncated.any():
            cause = f"the pixel data ends inside frame {self.counts[file] - 1}"
            self.damage[file] = instances.error(file, "truncated", cause)
        elif self.counts[file] < declared:
            has_delimiter = (
                len(fragments.runs) and end - fragments.starts[-1] - fragments.sizes[-1] >= SHORT_HEADER
            )
            is_cut = storage.is_delimited and not has_delimiter and file not in self._sources.datasets
            kind: Kind = "truncated" if is_cut else "damaged"
            cause = f"NumberOfFrames is {declared}, but there are {self.counts[file]}"
            self.damage[file] = instances.error(file, kind, cause)

    def _read(self, file: int, start: int, size: int) -> bytes:
        return bytes(self._sources.read(np.array([file]), start, np.array([size]))[0])

    def _listed_starts(self, file: int, table: int, count: int, end: int) -> Indices:
        """The starts of the frames that a Basic Offset Table lists before `end`, or none if it is invalid."""
        offsets = np.frombuffer(self._read(file, table, _OFFSET.itemsize * count), _OFFSET).astype(np.int64)
        starts = table + _OFFSET.itemsize * count + offsets
        return starts[(starts + SHORT_HEADER < end) & (not offsets[0] and (np.diff(offsets) > 0).all())]

    def fragments(self, files: Indices, numbers: Indices) -> tuple[Indices, Indices, Indices]:
        """The fragments of a compressed frame of each file, each as its frame's index, a start and a size."""
        firsts, ends = self._frames[self._first_frames[files] + numbers].T
        frames, positions = expand_runs(ends - firsts)
        starts, sizes = self._fragments[firsts[frames] + positions].T
        return frames, starts, sizes

    def coded_sizes(self, files: Indices, numbers: Indices) -> Indices:
        frames, _, sizes = self.fragments(files, numbers)
        return np.bincount(frames, sizes, len(files)).astype(np.int64)

    def streams(self, files: Indices, numbers: Indices, device: str = "cpu") -> ib.Slices:
        """Read a compressed frame of each file. Those of one fragment in one buffer are not copied."""
        frames, starts, sizes = self.fragments(files, numbers)
        if np.array_equal(frames, np.arange(len(files))):
            return self._sources.read(files, starts, sizes, device)
        out, lengths = new_buffer(int(sizes.sum()), device), self.coded_sizes(files, numbers)
        self._sources.read_into(out, starts_of(sizes), files[frames], starts, sizes)
        return ib.Slices(out, starts_of(lengths), lengths)

    def samples(self, files: Indices, numbers: Indices, device: str = "cpu") -> NDArray[Any]:
        """Read a native frame of each of some files that share a storage, as `NativeLayout.read` gives it."""
        starts, sizes = self.instances.pixel_starts[files], self.instances.pixel_sizes[files]
        return self.instances.storage(files[0]).layout.read(
            self._sources, files, starts, sizes, numbers, device
        )


def _check_readable(storage: PixelStorage) -> None:
    if storage.is_native:
        _ = storage.layout
    else:
        storage.check_codec()


def _check_native_size(storage: PixelStorage) -> None:
    if storage.size < storage.native_size:
        raise file_error(
            "truncated", f"the pixel data has {storage.size:,} of its {storage.native_size:,} bytes"
        )
