"""Opens what a user passes: expands the folders, reads the headers, and tells the images from other files."""

import errno
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from inbounds.batching.errors import DecodeError
from inbounds.image.containers.dicom.columns import Indices, Mask
from inbounds.image.containers.dicom.decoding import ReadContext
from inbounds.image.containers.dicom.folder import (
    DICOMDIR_CLASS,
    NonDicomFile,
    has_non_image_class,
    is_dicomdir,
    walk,
)
from inbounds.image.containers.dicom.headers import ABSENT
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.scanner import Status
from inbounds.image.containers.dicom.source import Sources, as_input, is_dataset
from inbounds.image.io.files import read_error
from inbounds.image.io.urls import as_urls, folder_of, own_path, redact

_NOT_FILES = errno.ESPIPE, errno.ENOENT, errno.ENOTDIR, errno.ELOOP
"""The errors of a pipe, a device and a broken link, as opposed to those of a file that cannot be read."""


def as_items(paths: Any) -> list[Any]:
    is_single = isinstance(paths, str | bytes | bytearray | memoryview | os.PathLike) or is_dataset(paths)
    is_bytes = getattr(paths, "dtype", None) == "uint8"
    is_file = hasattr(paths, "read")
    return [paths] if is_single or is_bytes or is_file or not isinstance(paths, Iterable) else list(paths)


class Study:
    """The files of one call, with their headers."""

    def __init__(
        self, items: Sequence[Any], query: Query, context: ReadContext, keeps_datasets: bool
    ) -> None:
        self._context, self._query, self._keeps_datasets = context, query, keeps_datasets
        self.items = list(items)
        """Each file as the caller gave it, or its path if it was found in a folder."""
        self.folders: list[tuple[str, slice]] = []
        """Each folder that was given, with the range of its files."""
        self.non_dicom: list[NonDicomFile] = []
        """The files that `images` has passed over because they are not DICOM."""
        items = as_urls(self.items)
        are_names = set(map(type, items)) == {str}
        inputs = list(items) if are_names else [as_input(item, context.budget) for item in items]
        left, errors = context.budget.left, self._open(inputs)
        if roots := self._dicomdir_folders():
            self.items, self.folders, context.budget.left = list(items), [], left
            errors = self._open([roots.get(each, each) if isinstance(each, str) else each for each in inputs])
            for root, members in self.folders:
                if root in roots.values() and not (errors or self.instances.is_image[members].any()):
                    cause = "the folder of the DICOMDIR holds no DICOM image"
                    context.tolerate(DecodeError("request", cause, None, redact(root)))
        for error in errors:
            if not context.partial:
                raise error
            cause = f"it cannot be read: {error.strerror}"
            context.tolerate(DecodeError("request", cause, None, os.fspath(error.filename)))

    def _open(self, inputs: Sequence[Any]) -> list[OSError]:
        """Read the headers, and give the errors of the files and subfolders that cannot be read."""
        sources, errors = Sources.of_inputs(inputs), list[OSError]()
        if (is_folder := sources.errors == errno.EISDIR).any():
            sources = Sources.of_inputs(self._expand(inputs, is_folder, errors))
        self.is_in_folder: Mask = np.zeros(len(sources), bool)
        for _, members in self.folders:
            self.is_in_folder[members] = True
        for file in np.flatnonzero((sources.errors != 0) & ~self.is_in_folder).tolist():
            raise read_error(sources.errors[file], str(sources.names[file]))
        self.is_path: Mask = sources.is_on_disk.copy()
        self.instances = Instances(sources, self._query, self._context.budget, self._keeps_datasets)
        self._unreadable = [
            file for file in np.flatnonzero(sources.errors).tolist() if sources.errors[file] not in _NOT_FILES
        ]
        return errors + [
            read_error(sources.errors[file], str(sources.names[file])) for file in self._unreadable
        ]

    def _expand(self, inputs: Sequence[Any], is_folder: Mask, errors: list[OSError]) -> list[Any]:
        expanded: list[Any] = []
        given, self.items = self.items, []
        for item, each, has_files in zip(given, inputs, is_folder.tolist(), strict=True):
            files, unlisted = walk(each) if has_files else ([each], [])
            self.folders += [(each, slice(len(expanded), len(expanded) + len(files)))] * has_files
            expanded += files
            errors += unlisted
            self.items += files if has_files else [item]
        return expanded

    def _dicomdir_folders(self) -> dict[str, str]:
        """The folder that each DICOMDIR stands for, if it was given without any image from that folder."""
        instances, headers = self.instances, self.instances.headers
        if not len(files := np.flatnonzero(~instances.is_image & ~self.is_in_folder)):
            return {}
        labels, classes = headers.texts(headers.find("MediaStorageSOPClassUID")[files])
        images, roots = np.flatnonzero(instances.is_image), {}
        paths = instances.sources.paths
        found = files[np.array([each == DICOMDIR_CLASS for each in classes])[labels]].tolist()
        damaged = (instances.reader.errors.keys() - instances.reader.other_types.keys()) & set(files.tolist())
        found += [file for file in damaged if self.is_path[file] and is_dicomdir(paths[file])]
        for file in found:
            if self.is_path[file]:
                root = folder_of(paths[file])
                prefix = os.path.join(os.path.abspath(own_path(redact(root))), "")
                if not any(os.path.abspath(each).startswith(prefix) for each in self.names(images)):
                    roots[paths[file]] = root
            elif not len(images):
                raise instances.error(
                    file, "request", "a DICOMDIR holds no image; give its path or its folder"
                )
        return roots

    def _headers_alone(self) -> Indices:
        """The files of an image class that were written without an image, as opposed to being cut.

        Such a file ends after an element, says nothing of its image's size, and is of a series with no image.
        """
        headers = self.instances.headers
        is_bare = (headers.layouts["status"] == Status.SCANNED) & (headers.layouts["pixel_tag"] == 0)
        for keyword in ("SamplesPerPixel", "Rows", "BitsAllocated"):
            is_bare &= headers.find(keyword) == ABSENT
        if is_bare.any():
            uids = headers.texts(headers.find("SeriesInstanceUID"))[0]
            is_bare &= (uids != 0) & ~np.isin(uids, uids[~is_bare])
        return np.flatnonzero(is_bare)

    def images(self, is_search: bool, is_wanted: Mask | None = None) -> Indices:
        """The files that are images. Any other is an error, unless it is in a folder or this is a search.

        Even then, it is an error if it is a damaged DICOM file that may be an image. `is_wanted` is false for
        the files whose headers rule them out.
        """
        instances, is_optional = self.instances, self.is_in_folder | is_search
        reader, is_other = instances.reader, ~instances.is_image
        if is_wanted is not None:
            is_other &= is_wanted | (instances.sources.errors != 0)
            is_other[list(reader.errors)] = True
        if instances.errors:
            bare = self._headers_alone()
            is_other[bare[is_optional[bare]]] = False
        is_other[self._unreadable] = False
        for file in np.flatnonzero(is_other).tolist():
            name = instances.names[file] if self.is_path[file] and is_optional[file] else None
            if name and (found := reader.other_types.get(file) or instances.sources.errors[file]):
                self.non_dicom.append(NonDicomFile.of(name, found))
            elif not is_optional[file] or (
                file in instances.errors and not (name and has_non_image_class(instances.sources.paths[file]))
            ):
                self._context.tolerate(instances.why_no_image(file))
        return np.flatnonzero(instances.is_image if is_wanted is None else instances.is_image & is_wanted)

    def check_folders(self) -> None:
        """Refuse a folder without any image. Its other files are then no evidence of a lost slice."""
        for folder, members in self.folders:
            if not self.instances.is_image[members].any():
                names = set(self.instances.names[members])
                lost = [each.error for each in self.non_dicom if each.is_suspect and each.name in names]
                self.non_dicom = [each for each in self.non_dicom if each.name not in names]
                empty = DecodeError("request", "the folder holds no DICOM image", None, redact(folder))
                self._context.tolerate(lost[0] if lost else empty)

    def beside(self, others: Sequence[NonDicomFile], files: Indices) -> list[NonDicomFile]:
        """Those of some non-DICOM files that share a folder with a series. The rest are not its slices."""
        folders = {os.path.dirname(own_path(name)) for name in self.names(files)} if others else set()
        return [each for each in others if os.path.dirname(own_path(each.name)) in folders]

    def names(self, files: Indices) -> list[str]:
        """The names of those of some files that have one."""
        return list(filter(None, map(self.instances.names.__getitem__, files.tolist())))
