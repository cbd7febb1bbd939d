"""Opens what a user passes: expands the folders, reads the headers, and tells the images from other files."""

import errno
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from inbounds.image.containers.dicom.columns import Indices, Mask
from inbounds.image.containers.dicom.decoding import ReadContext
from inbounds.image.containers.dicom.folder import NonDicomFile, has_non_image_class, walk
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.source import Sources, as_input, is_dataset
from inbounds.image.errors import DecodeError
from inbounds.image.io.files import read_error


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
        self._context, self.items = context, list(items)
        """Each file as the caller gave it, or its path if it was found in a folder."""
        self.folders: list[tuple[str, slice]] = []
        """Each folder that was given, with the range of its files."""
        are_names = set(map(type, items)) == {str}
        inputs = self.items if are_names else [as_input(item, context.budget) for item in items]
        sources = Sources.of_inputs(inputs)
        if (is_folder := sources.errors == errno.EISDIR).any():
            sources = Sources.of_inputs(self._expand(inputs, is_folder))
        self.is_in_folder: Mask = np.zeros(len(sources), bool)
        for _, members in self.folders:
            self.is_in_folder[members] = True
        for file in np.flatnonzero((sources.errors != 0) & ~self.is_in_folder).tolist():
            raise read_error(sources.errors[file], str(sources.names[file]))
        self.is_path: Mask = sources.is_on_disk.copy()
        self.instances = Instances(sources, query, context.budget, keeps_datasets)
        self.non_dicom: list[NonDicomFile] = []
        """The files that `images` has passed over because they are not DICOM."""

    def _expand(self, inputs: Sequence[Any], is_folder: Mask) -> list[Any]:
        expanded: list[Any] = []
        given, self.items = self.items, []
        for item, each, has_files in zip(given, inputs, is_folder.tolist(), strict=True):
            files = walk(each) if has_files else [each]
            self.folders += [(each, slice(len(expanded), len(expanded) + len(files)))] * has_files
            expanded += files
            self.items += files if has_files else [item]
        return expanded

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
        for file in np.flatnonzero(is_other).tolist():
            name = instances.names[file] if self.is_path[file] and is_optional[file] else None
            if name and (found := reader.other_types.get(file) or instances.sources.errors[file]):
                self.non_dicom.append(NonDicomFile.of(name, found))
            elif not is_optional[file] or (
                file in instances.errors and not (name and has_non_image_class(name))
            ):
                self._context.tolerate(instances.why_no_image(file))
        return np.flatnonzero(instances.is_image if is_wanted is None else instances.is_image & is_wanted)

    def check_folders(self) -> None:
        """Refuse a folder without any image. Its other files are then no evidence of a lost slice."""
        for folder, members in self.folders:
            if not self.instances.is_image[members].any():
                names = set(self.instances.names[members])
                lost = [each.error for each in self.non_dicom if each.is_suspect and str(each.path) in names]
                self.non_dicom = [each for each in self.non_dicom if str(each.path) not in names]
                empty = DecodeError("request", "the folder holds no DICOM image", None, folder)
                self._context.tolerate(lost[0] if lost else empty)

    def beside(self, others: Sequence[NonDicomFile], files: Indices) -> list[NonDicomFile]:
        """Those of some non-DICOM files that share a folder with a series. The rest are not its slices."""
        folders = set(map(os.path.dirname, self.names(files))) if others else set()
        return [each for each in others if os.path.dirname(each.path) in folders]

    def names(self, files: Indices) -> list[str]:
        """The names of those of some files that have one."""
        return list(filter(None, map(self.instances.names.__getitem__, files.tolist())))
