"""Lists the members of a tar archive part by part, with the contents of those that cannot be read later."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.image.core.sniff import HEAD_SIZE, FileType, describe_mistake, file_type
from inbounds.plugins.shards import archives
from inbounds.plugins.shards.archives import Archive
from inbounds.plugins.shards.headers import BLOCK, Member, TarFault, Walk, walk_headers
from inbounds.plugins.shards.table import Table, objects

UNWANTED = -1


@dataclass
class Members(Table):
    keys: ib.Array
    extensions: ib.Array
    """The two parts of each name, as bytes."""
    slots: ib.Array
    """The number of each extension among the wanted ones, or `UNWANTED`."""
    records: ib.Array
    """A `Member` for each, whose offset counts from the start of the archive."""
    contents: ib.Array
    """The bytes of each wanted member, or None if they are too many or were not to be kept."""


def read_members(archive: Archive, slots: Mapping[bytes, int], max_kept: int) -> Iterator[Members]:
    """Yield the members in order, then raise any DecodeError. Those of up to `max_kept` bytes are kept."""
    buffer, start, filled = np.empty(archives.PART_BYTES, np.uint8), 0, 0
    while True:
        filled += archive.readinto(buffer[filled:])
        data = buffer[:filled]
        members, end, fault = _walk(data, slots)
        offsets, sizes = members.records["offset"], members.records["size"]
        is_kept, is_whole = (members.slots != UNWANTED) & (sizes <= max_kept), offsets + sizes <= filled
        if len(kept := (is_kept & is_whole).nonzero()[0]):
            members.contents[kept] = objects(map(bytes, ib.Slices(data, offsets[kept], sizes[kept])))
        missing = passed = 0
        if not is_whole.all():  # Only the last member can go on past this part.
            missing, head = int(offsets[-1] + sizes[-1]) - filled, data[offsets[-1] :]
            if is_kept[-1]:
                members.contents[-1] = contents = _read_rest(archive, head, missing)
            passed = len(contents) - len(head) if is_kept[-1] else archive.skip(missing)
        offsets += start
        yield members[: len(members) - (passed < missing)]
        if fault:
            raise archive.error or _fault_error(fault, data, start + end)
        if end > filled:
            passed += archive.skip(end - filled - passed)
        if passed < missing or end - filled - passed >= BLOCK:
            raise archive.error or _truncated(start + filled + passed)
        if filled < len(buffer):
            if archive.error or data[end:].any() or start + filled == 0:
                raise archive.error or _short_error(data, start)
            return
        if end == 0:
            raise DecodeError("unsupported", f"a member's headers take over {filled:,} bytes", start)
        start, filled = start + end, len(rest := data[end:])
        buffer[:filled] = rest


def _walk(data: ib.Array, slots: Mapping[bytes, int]) -> tuple[Members, int, int]:
    """Return the members of one part, and the `end` and the `fault` of its `Walk`."""
    result, records = np.zeros(1, Walk.dtype), np.empty(len(data) // BLOCK, Member.dtype)
    walk_headers.forall(1)(result, records, names := np.empty(len(data), np.uint8), data)
    count, name_bytes, end, fault = result.item()
    parts = names[:name_bytes].tobytes().split(b"\0")
    numbers = np.fromiter(map(slots.get, parts[1::2], itertools.repeat(UNWANTED)), np.int64, count)
    keys, extensions = objects(parts[:-1:2]), objects(parts[1::2])
    return Members(keys, extensions, numbers, records[:count], np.empty(count, object)), end, fault


def _read_rest(archive: Archive, head: ib.Array, missing: int) -> bytes:
    """Return what the archive has of a member. It is read in parts, since a header may claim any size."""
    parts = [head]
    while count := archive.readinto(part := np.empty(min(missing, archives.PART_BYTES), np.uint8)):
        parts.append(part[:count])
        missing -= count
    return b"".join(parts)


def _truncated(offset: int) -> DecodeError:
    return DecodeError("truncated", "the shard ends inside a member", offset)


def _short_error(data: ib.Array, start: int) -> DecodeError:
    is_other_file = start == 0 and len(data) < BLOCK and file_type(data.tobytes()) is not FileType.UNKNOWN
    return _fault_error(TarFault.HEADER, data, 0) if is_other_file else _truncated(start + len(data))


def _fault_error(fault: int, data: ib.Array, offset: int) -> DecodeError:
    if fault == TarFault.SPARSE:
        return DecodeError("unsupported", "a member is a sparse file: write it without `--sparse`", offset)
    if fault == TarFault.PAX_RECORD:
        return DecodeError("damaged", "a PAX header of the shard is malformed", offset)
    if offset:
        return DecodeError("damaged", "a tar header has a wrong checksum or size", offset)
    found = file_type(data[:HEAD_SIZE].tobytes())
    hint = "" if found is FileType.UNKNOWN else f": {describe_mistake(found)}"
    return DecodeError("unsupported", f"it is no tar archive, plain or in gzip, bzip2 or xz{hint}", 0)
