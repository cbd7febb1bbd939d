"""Lists the members of a tar archive part by part. Their contents stay where they were read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.image.core.sniff import HEAD_SIZE, FileType, describe_mistake, file_type
from inbounds.plugins.shards import archives
from inbounds.plugins.shards.archives import Archive
from inbounds.plugins.shards.contents import allocate
from inbounds.plugins.shards.headers import BLOCK, UNWANTED, Member, TarFault, Walk, walk_headers
from inbounds.plugins.shards.table import Table, name_at, repeated


@dataclass
class Members(Table):
    records: ib.Array
    """A `Member` for each, whose offset counts from the start of its buffer."""
    buffers: ib.Array
    """The part of the archive that has each. One that goes on past its part has its own, if it is kept."""
    names: ib.Array
    """The names of all the members of its part, as bytes."""

    def name(self, row: int) -> tuple[bytes, bytes]:
        """Return a member's key and its extension."""
        key = name_at(self.names[row], start := self.records["name"][row])
        return key, name_at(self.names[row], start + len(key) + 1)


def read_members(
    archive: Archive, wanted: Iterable[bytes], max_kept: int, pinned: bool
) -> Iterator[tuple[Members, bool]]:
    """Yield the members of each part, and whether they are the last. Then raise any DecodeError.

    The wanted members of up to `max_kept` bytes are kept.
    """
    start, rest, ended = 0, np.empty(0, np.uint8), [each + b"\0" for each in wanted]
    was_closed = False
    while True:
        buffer = allocate(len(rest) + archive.part_bytes, pinned)
        buffer[: len(rest)] = rest
        filled = len(rest) + archive.readinto(buffer[len(rest) :])
        members, end, fault, is_closed = _walk(data := buffer[:filled], ended)
        was_closed = is_closed if end else was_closed
        missing = passed = 0
        if len(members):  # Only the last member can go on past this part.
            offset, size, slot = members.records[["offset", "size", "slot"]][-1].item()
            missing = max(offset + size - filled, 0)
        if missing and slot != UNWANTED and size <= max_kept:
            members.buffers[-1] = own = _read_rest(archive, data[offset:], missing)
            members.records["offset"][-1], passed = 0, len(own) - (filled - offset)
        elif missing:
            passed = archive.skip(missing)
        members = members[: len(members) - (passed < missing)]
        if end > filled and not fault:
            passed += archive.skip(end - filled - passed)
        is_last, error = filled < len(buffer), None
        if fault:
            error = archive.error or _fault_error(fault, data, start + end)
        elif passed < missing or end - filled - passed >= BLOCK:
            error = archive.error or _truncated(start + filled + passed)
        elif is_last and (archive.error or data[end:].any() or start + filled == 0):
            error = archive.error or _short_error(data, start)
        elif is_last and end >= filled and not was_closed:
            cause = "the shard is cut short after a member: it lacks the zeros that end a tar archive"
            error = DecodeError("truncated", cause, start + filled)
        elif not is_last and end == 0:
            error = DecodeError("unsupported", f"a member's headers take over {filled:,} bytes", start)
        yield members, is_last and not error
        if error:
            raise error
        if is_last:
            return
        start, rest = start + end, data[end:]


def _walk(data: ib.Array, wanted: list[bytes]) -> tuple[Members, int, int, bool]:
    """Return the members of one part, and the last three fields of its `Walk`."""
    result, records = np.zeros(1, Walk.dtype), ib.empty(len(data) // BLOCK, Member.dtype)
    walk_headers.forall(1)(result, records, names := ib.empty(len(data), np.uint8), data, wanted)
    count, name_bytes, end, fault, is_closed = result.item()
    text = names[:name_bytes].tobytes()
    return (
        Members(records[:count].copy(), repeated(data, count), repeated(text, count)),
        end,
        fault,
        is_closed,
    )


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
