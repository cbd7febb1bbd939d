"""Brings a DICOMDIR up to date. It names each file's transfer syntax, and links its records by offsets."""

import itertools
import struct
from collections.abc import Callable
from typing import Any

from pydicom import uid
from pydicom.multival import MultiValue

from inbounds.archive.dicom.comparison import element_difference, meta_difference
from inbounds.archive.dicom.elements import element, encoded, even, file_header, item
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error

_RECORDS, _SYNTAX = 0x00041220, 0x00041512
_ROOT_LINKS, _RECORD_LINKS = (0x00041200, 0x00041202), (0x00041400, 0x00041420, 0x00041504)


def is_directory(instance: Instance) -> bool:
    return _RECORDS in instance.dataset


def updated(instance: Instance, syntax_of: Callable[[list[str]], str | None]) -> bytes | None:
    """`syntax_of` gives that of the file with a path's parts, if it knows. Gives None if none has changed."""
    dataset = instance.dataset
    with as_decode_error(instance.name):
        records = list(dataset[_RECORDS].value)
        files = [_parts(record.get("ReferencedFileID")) for record in records]
        before = [record.get("ReferencedTransferSyntaxUIDInFile") for record in records]
    after = [(parts and syntax_of(parts)) or old for parts, old in zip(files, before, strict=True)]
    if after == before:
        return None
    if instance.dropped:
        raise instance.error("damaged", f"{instance.dropped} would be lost")
    with as_decode_error(instance.name):
        syntaxes = [
            {} if new == old else {_SYNTAX: element(_SYNTAX, "UI", even(new.encode()))}
            for old, new in zip(before, after, strict=True)
        ]
        header = file_header(dataset, uid.ExplicitVRLittleEndian)
        start = len(header) + len(encoded(dataset[:_RECORDS])) + len(element(_RECORDS, "SQ", b""))
        sizes = [len(item(encoded(record, syntax))) for record, syntax in zip(records, syntaxes, strict=True)]
        olds = (record.seq_item_tell for record in records)
        places = {0: 0} | dict(zip(olds, itertools.accumulate(sizes, initial=start), strict=False))
        items = (
            item(encoded(record, syntax | _links(record, _RECORD_LINKS, places)))
            for record, syntax in zip(records, syntaxes, strict=True)
        )
        changes = {_RECORDS: element(_RECORDS, "SQ", b"".join(items))} | _links(dataset, _ROOT_LINKS, places)
        return header + encoded(dataset, changes)


def difference(source: bytes, output: bytes, syntaxes_may_differ: bool) -> str | None:
    """How one DICOMDIR differs from another, wherever in the files their records lie."""
    old, new = (Instance.of_bytes(each, None).dataset for each in (source, output))
    with as_decode_error(None):
        befores, afters = ([each, *each[_RECORDS].value] for each in (old, new))
        if _structure(befores) != _structure(afters):
            return "its records are linked differently"
        ignored = {_RECORDS, *_ROOT_LINKS, *_RECORD_LINKS, *[_SYNTAX] * syntaxes_may_differ}
        found = (element_difference(a, b, ignored) for a, b in zip(befores, afters, strict=True))
        return meta_difference(old, new) or next(filter(None, found), None)


def _structure(datasets: list[Any]) -> list[dict[int, int | None]]:
    """For the root and then each record, the numbers of the records that it links to."""
    numbers = {record.seq_item_tell: number for number, record in enumerate(datasets[1:])}
    tags = (*_ROOT_LINKS, *_RECORD_LINKS)
    return [{tag: numbers.get(each[tag].value) for tag in tags if tag in each} for each in datasets]


def _parts(file_id: Any) -> list[str]:
    parts = list(file_id) if isinstance(file_id, MultiValue) else [] if file_id in (None, "") else [file_id]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError("a ReferencedFileID is not text")
    return parts


def _links(dataset: Any, tags: tuple[int, ...], places: dict[int, int]) -> dict[int, bytes]:
    links = {tag: dataset[tag].value for tag in tags if tag in dataset and dataset[tag].value is not None}
    if lost := set(links.values()) - places.keys():
        raise ValueError(f"no directory record is at byte {min(lost)}")
    return {tag: element(tag, "UL", struct.pack("<I", places[offset])) for tag, offset in links.items()}
