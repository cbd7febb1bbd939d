"""One DICOM instance with its whole pydicom data set, for code that rewrites its elements."""

from functools import cached_property
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from inbounds.batching.errors import DecodeError, Kind
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.elements import PIXEL_KEYWORDS, UNDEFINED_LENGTH
from inbounds.image.containers.dicom.instances import PIXEL_PATHS, Instances
from inbounds.image.containers.dicom.parsing import parse
from inbounds.image.containers.dicom.pixel_format import PixelModule
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.source import HeldFile, Sources
from inbounds.image.containers.dicom.storage import NATIVE_SYNTAXES, PixelStorage, file_error
from inbounds.image.containers.dicom.stored_frames import StoredFrames
from inbounds.image.core.registry import Codec, codec_for_transfer_syntax
from inbounds.image.io.source import MemorySource

_QUERY = Query(PIXEL_PATHS)
_ONLY = np.zeros(1, np.int64)
_SEQUENCE_DELIMITERS = b"\xfe\xff\xdd\xe0\0\0\0\0", b"\xff\xfe\xe0\xdd\0\0\0\0"  # In each byte order.


class Instance:
    """A data set, which may be an icon's, as a batch of one. All the rules are those of `Instances`."""

    def __init__(self, dataset: Any, name: str | None, syntax: uid.UID | None = None) -> None:
        self.dataset, self.name = dataset, name
        self.dropped: str | None = None
        """A description of any content of the file that is neither in the data set nor padding."""
        self.keyword = next((keyword for tag, keyword in PIXEL_KEYWORDS.items() if tag in dataset), None)
        """The keyword of the element that holds the pixels."""
        sources = Sources.of_inputs([HeldFile(b"", name, _shallow_copy(dataset, syntax))])
        self._batch = Instances(sources, _QUERY, Budget(DEFAULT_LIMITS))
        if errors := self._batch.reader.errors or self._batch.invalid_texts(_ONLY, ("TransferSyntaxUID",)):
            raise errors[0]
        labels, names = self._batch.syntaxes(_ONLY)
        self.syntax = uid.UID(names[labels[0]])

    @classmethod
    def of_bytes(cls, data: bytes, name: str | None) -> "Instance":
        """Parse all of a file's elements, the pixel data included."""
        parsed = parse(MemorySource(bytes(data), name), Budget(DEFAULT_LIMITS), whole=True)
        if parsed.damage:
            raise parsed.damage
        instance = cls(parsed.dataset, name)
        instance.dropped = parsed.dropped
        if instance.keyword is None and instance.expects_pixels and not instance._ends_with_element(data):
            raise instance._batch.missing_pixels(0)
        return instance

    @property
    def expects_pixels(self) -> bool:
        """Whether its elements show that it is an image, with pixel data of its own."""
        return bool(len(self._batch.expecting_pixels(_ONLY)))

    def _ends_with_element(self, data: bytes) -> bool:
        """Whether the file ends where its last element does. pydicom ignores a part of one more header."""
        if self.syntax == uid.DeflatedExplicitVRLittleEndian:  # Inflating finds any cut.
            return True
        last = self.dataset.get_item(list(self.dataset.keys())[-1], keep_deferred=True)
        if last.is_raw and last.length != UNDEFINED_LENGTH:
            return bool(last.value_tell + last.length == len(data))
        return bytes(data[-8:]) in _SEQUENCE_DELIMITERS

    def error(self, kind: Kind, cause: str) -> DecodeError:
        return file_error(kind, cause, self.name)

    @cached_property
    def storage(self) -> PixelStorage:
        if not self._batch.is_image[0]:
            raise self._batch.why_no_image(0)
        return self._batch.storage(0)

    @cached_property
    def stored(self) -> StoredFrames:
        _ = self.storage
        return StoredFrames(self._batch, _ONLY)

    @property
    def header(self) -> PixelModule:
        return self.storage.header

    @property
    def declared_count(self) -> int:
        return self.storage.declared_count

    @property
    def native_size(self) -> int:
        return self.storage.native_size

    @property
    def is_native(self) -> bool:
        return self.syntax in NATIVE_SYNTAXES

    @property
    def codec(self) -> Codec | None:
        return codec_for_transfer_syntax(self.syntax)

    @property
    def pixel_data(self) -> bytes:
        """The value of the pixel data element."""
        self.storage.check_vr()
        source = self._batch.sources.source(0)
        return source.read(0, source.size)


def _shallow_copy(dataset: Any, syntax: str | None) -> Any:
    """A data set whose elements can be converted while the original's keep their raw bytes."""
    copy: Any = Dataset(dict(dataset.items()))
    copy.set_original_encoding(*dataset.original_encoding, dataset.original_character_set)
    copy.file_meta = FileMetaDataset(dict(getattr(dataset, "file_meta", {}).items()))
    if syntax:
        copy.file_meta.TransferSyntaxUID = syntax
    return copy
