"""Rewrites the records of a DICOMDIR, which name each file's transfer syntax and are linked by offsets."""

import itertools
import struct
from collections.abc import Callable
from typing import Any

from pydicom import uid
from pydicom.multival import MultiValue

from inbounds.archive.dicom.element_comparison import element_difference, meta_difference
from inbounds.archive.dicom.elements import (
    encode_data_set,
    encode_element,
    encode_file_header,
    encode_item,
    encode_meta,
    pad_to_even,
)
from inbounds.archive.dicom.tags import DIRECTORY_RECORDS
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error

_SYNTAX = 0x00041512
_ROOT_LINKS, _RECORD_LINKS = (0x00041200, 0x00041202), (0x00041400, 0x00041420, 0x00041504)


def is_dicomdir(instance: Instance) -> bool:
    return DIRECTORY_RECORDS in instance.dataset


def update_syntaxes(instance: Instance, syntax_of: Callable[[list[str]], str | None]) -> bytes | None:
    """Return the DICOMDIR with new transfer syntaxes, or None if none has changed.

    `syntax_of` takes the components of a file's path, and returns its transfer syntax or None.
    """
    dataset = instance.dataset
    with as_decode_error(instance.name):
        records = list(dataset[DIRECTORY_RECORDS].value)
        files = [_file_id_components(record.get("ReferencedFileID")) for record in records]
        before = [record.get("ReferencedTransferSyntaxUIDInFile") for record in records]
    after = [
        (components and syntax_of(components)) or old for components, old in zip(files, before, strict=True)
    ]
    if after == before:
        return None
    if instance.dropped:
        raise instance.error("damaged", f"{instance.dropped} would be lost")
    with as_decode_error(instance.name):
        syntaxes = [
            {} if new == old else {_SYNTAX: encode_element(_SYNTAX, "UI", pad_to_even(new.encode()))}
            for old, new in zip(before, after, strict=True)
        ]
        header = encode_file_header(dataset.preamble, encode_meta(dataset), uid.ExplicitVRLittleEndian)
        start = (
            len(header)
            + len(encode_data_set(dataset[:DIRECTORY_RECORDS]))
            + len(encode_element(DIRECTORY_RECORDS, "SQ", b""))
        )
        sizes = [
            len(encode_item(encode_data_set(record, syntax)))
            for record, syntax in zip(records, syntaxes, strict=True)
        ]
        old_offsets = (record.seq_item_tell for record in records)
        offsets = {0: 0} | dict(zip(old_offsets, itertools.accumulate(sizes, initial=start), strict=False))
        items = (
            encode_item(encode_data_set(record, syntax | _relocated_links(record, _RECORD_LINKS, offsets)))
            for record, syntax in zip(records, syntaxes, strict=True)
        )
        changes = {
            DIRECTORY_RECORDS: encode_element(DIRECTORY_RECORDS, "SQ", b"".join(items))
        } | _relocated_links(dataset, _ROOT_LINKS, offsets)
        return header + encode_data_set(dataset, changes)


def find_difference(source: bytes, output: bytes, syntaxes_may_differ: bool) -> str | None:
    """Return how one DICOMDIR differs from another, or None. The records' offsets do not count."""
    old, new = (Instance.of_bytes(each, None).dataset for each in (source, output))
    with as_decode_error(None):
        old_sets, new_sets = ([each, *each[DIRECTORY_RECORDS].value] for each in (old, new))
        if _link_structure(old_sets) != _link_structure(new_sets):
            return "its records are linked differently"
        ignored = {DIRECTORY_RECORDS, *_ROOT_LINKS, *_RECORD_LINKS, *[_SYNTAX] * syntaxes_may_differ}
        differences = (element_difference(a, b, ignored) for a, b in zip(old_sets, new_sets, strict=True))
        return meta_difference(old, new) or next(filter(None, differences), None)


def _link_structure(datasets: list[Any]) -> list[dict[int, int | None]]:
    """Return, for the root and then each record, the indices of the records that it links to."""
    numbers = {record.seq_item_tell: number for number, record in enumerate(datasets[1:])}
    tags = (*_ROOT_LINKS, *_RECORD_LINKS)
    return [{tag: numbers.get(each[tag].value) for tag in tags if tag in each} for each in datasets]


def _file_id_components(file_id: Any) -> list[str]:
    components = (
        list(file_id) if isinstance(file_id, MultiValue) else [] if file_id in (None, "") else [file_id]
    )
    if not all(isinstance(component, str) for component in components):
        raise ValueError("a ReferencedFileID is not text")
    return components


def _relocated_links(dataset: Any, tags: tuple[int, ...], offsets: dict[int, int]) -> dict[int, bytes]:
    """Return a data set's link elements, with each old offset replaced as `offsets` maps it."""
    links = {tag: dataset[tag].value for tag in tags if tag in dataset and dataset[tag].value is not None}
    if dangling := set(links.values()) - offsets.keys():
        raise ValueError(f"no directory record is at byte {min(dangling)}")
    return {
        tag: encode_element(tag, "UL", struct.pack("<I", offsets[offset])) for tag, offset in links.items()
    }
