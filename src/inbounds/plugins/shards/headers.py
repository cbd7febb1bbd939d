"""The host's kernel that walks the headers of a part of a tar archive, in the ustar, PAX or GNU format."""

import enum

import inbounds as ib
from inbounds.batching.record import Record

BLOCK = 512
UNWANTED = -1

_NAME_BYTES, _SIZE_AT, _SIZE_BYTES, _CHECKSUM_AT, _CHECKSUM_BYTES, _TYPE_AT = 100, 124, 12, 148, 8, 156
_MAGIC_AT, _PREFIX_AT, _PREFIX_BYTES = 257, 345, 155
_POSIX_MAGIC = ib.table(list(b"ustar\0"))
_PATH, _SIZE, _SPARSE = (ib.table(list(each)) for each in (b"path=", b"size=", b"GNU.sparse."))
_REGULAR, _LINKS, _WITHOUT_DATA, _PAX, _IGNORED = map(tuple, (b"\x0007", b"12", b"123456", b"xX", b"gK"))
_LONG_NAME, _OLD_SPARSE, _SPACE, _SLASH, _DOT, _MINUS, _ZERO, _NEWLINE, _A, _Z = b"LS /.-0\nAZ"
_BLANKS = tuple(b" \t\r\n")
_MAX_SIZE = 1 << 56
_MAX_NUMBER_BYTES = 32
_MAX_NUMBER = ((1 << 63) - 1) // 10 - 1


class TarFault(enum.IntEnum):
    NONE = 0
    HEADER = 1
    PAX_RECORD = 2
    SPARSE = 3


@ib.struct
class Member(Record):
    """A file or a link whose name has an extension."""

    offset: int
    size: int
    name: int
    """Where its key and its extension start in the walk's `names`."""
    slot: int
    """The number of its extension among the wanted ones, or `UNWANTED`."""
    number: int
    is_number: bool
    """Whether the contents are a decimal integer, which is then `number`."""
    is_link: bool
    continues: bool
    """Whether it has the key of the member before it."""


@ib.struct
class Walk(Record):
    members: int
    name_bytes: int
    end: int
    """Where the next entry starts, which may be past the part. After a fault, where the fault is."""
    fault: int
    is_closed: bool
    """Whether the last entry is a block of zeros, as ends an archive."""


@ib.struct
class _Entry:
    """What the extended headers before a member say of it."""

    name_start: int = 0
    name_end: int = 0
    size: int = -1
    is_sparse: bool = False


@ib.kernel(opt_level=1)
def walk_headers(
    result: ib.Array, members: ib.Array, names: ib.Array, data: ib.Array, wanted: ib.Ragged
) -> None:
    """List the members whose headers lie in `data`, which starts with an entry.

    `names` gets the key and the extension of each, both ended by a zero. It needs the length of `data`.
    `wanted` has extensions that end in a zero too.
    """
    walk, entry, at = Walk(0, 0, 0, TarFault.NONE, False), _Entry(), 0
    while at + BLOCK <= len(data) and not walk.fault:
        header, body = data[at : at + BLOCK], at + BLOCK
        kind, size, total = header[_TYPE_AT], _number(header[_SIZE_AT:][:_SIZE_BYTES]), _sum(header)
        is_extension = kind in _PAX or kind in _IGNORED or kind == _LONG_NAME
        walk.is_closed = total == 0
        if total == 0 and at == walk.end:  # Archives that were joined have zeros between them.
            walk.end = at = body
            continue
        if size < 0 or not _is_intact(header, total):
            walk.end, walk.fault = at, TarFault.HEADER
            break
        if not is_extension:
            size = 0 if kind in _WITHOUT_DATA else entry.size if entry.size >= 0 else size
        if (is_extension or size <= _MAX_NUMBER_BYTES) and body + size > len(data):
            break
        if kind == _OLD_SPARSE or (entry.is_sparse and not is_extension):
            walk.end, walk.fault = at, TarFault.SPARSE
        elif kind == _LONG_NAME:
            entry.name_start, entry.name_end = body, body + size
        elif kind in _PAX and not _read_pax(entry, data[: body + size], body):
            walk.end, walk.fault = at, TarFault.PAX_RECORD
        at = body + size + -size % BLOCK
        if not (is_extension or walk.fault):
            name = walk.name_bytes
            if (kind in _REGULAR or kind in _LINKS) and _add_name(walk, names, data, header, entry):
                member = Member(body, size, name, UNWANTED, 0, False, kind in _LINKS, False)
                _match_name(member, names, members[walk.members - 1].name if walk.members else -1, wanted)
                if size <= _MAX_NUMBER_BYTES:
                    _read_integer(member, data[body : body + size])
                members[walk.members] = member
                walk.members += 1
            walk.end, entry.name_end, entry.size = at, 0, -1
    result[0] = walk


@ib.function
def _sum(data: ib.Array) -> int:
    total = 0
    for byte in data:
        total += int(byte)
    return total


@ib.function
def _is_intact(header: ib.Array, total: int) -> bool:
    """The checksum counts its own field as spaces. Some old writers added the bytes as signed numbers."""
    field = header[_CHECKSUM_AT:][:_CHECKSUM_BYTES]
    excess = total - _sum(field) + _CHECKSUM_BYTES * _SPACE - _number(field)
    if excess:
        for byte in header:
            excess -= 256 * int(byte >= 128)
    return excess == 0


@ib.function
def _number(field: ib.Array) -> int:
    """Return an octal number, or one in GNU's base 256. Return -1 if it is neither."""
    value, has_digit = 0, False
    if field[0] == 0x80:
        for byte in field[1:]:
            value = value << 8 | int(byte)
            if value >= _MAX_SIZE >> 8:
                return -1
        return value
    for byte in field:
        if _ZERO <= byte < _ZERO + 8:
            value, has_digit = value * 8 + int(byte - _ZERO), True
        elif byte == 0 or (byte == _SPACE and has_digit):
            break
        elif byte != _SPACE:
            return -1
    return value


@ib.function
def _decimal(data: ib.Array, start: int) -> tuple[int, int]:
    """Return the number at `start`, and where its digits end or become too many."""
    value, at = 0, start
    while at < len(data) and _ZERO <= data[at] < _ZERO + 10 and value <= _MAX_NUMBER:
        value, at = value * 10 + int(data[at] - _ZERO), at + 1
    return value, at


@ib.function
def _starts_with(data: ib.Array, text: ib.Array) -> bool:
    matched = 0
    while matched < min(len(text), len(data)) and data[matched] == text[matched]:
        matched += 1
    return matched == len(text)


@ib.function
def _read_pax(entry: _Entry, data: ib.Array, start: int) -> bool:
    """Read records of the form "length key=value\\n". Return whether they are well formed."""
    at = start
    while at < len(data) and data[at]:
        length, space = _decimal(data, at)
        if not space - at + 2 <= length <= len(data) - at:
            return False
        at += length
        if data[space] != _SPACE or data[at - 1] != _NEWLINE:
            return False
        record = data[space + 1 : at - 1]
        if _starts_with(record, _PATH):
            entry.name_start, entry.name_end = space + 1 + len(_PATH), at - 1
        elif _starts_with(record, _SIZE):
            entry.size, end = _decimal(record, len(_SIZE))
            if not len(_SIZE) < end == len(record) or entry.size > _MAX_SIZE:
                return False
        entry.is_sparse |= _starts_with(record, _SPARSE)
    return True


@ib.function
def _append(names: ib.Array, start: int, text: ib.Array) -> int:
    """Copy text up to its first zero, and return where it ends."""
    count = 0
    while count < len(text) and text[count]:
        names[start + count] = text[count]
        count += 1
    return start + count


@ib.function
def _add_name(walk: Walk, names: ib.Array, data: ib.Array, header: ib.Array, entry: _Entry) -> bool:
    """Split a name at the first dot of its last part. Return false if it has none, or is hidden."""
    start = end = walk.name_bytes
    if entry.name_end:
        end = _append(names, start, data[entry.name_start : entry.name_end])
    else:
        if header[_PREFIX_AT] and _starts_with(header[_MAGIC_AT:], _POSIX_MAGIC):
            end = _append(names, start, header[_PREFIX_AT:][:_PREFIX_BYTES]) + 1
            names[end - 1] = _SLASH
        end = _append(names, end, header[:_NAME_BYTES])
    base = dot = end
    while base > start and names[base - 1] != _SLASH:
        base -= 1
        dot = base if names[base] == _DOT else dot
    if dot in (base, end):
        return False
    for at in range(dot, end):
        names[at] |= 0x20 * (_A <= names[at] <= _Z)
    names[dot], names[end], walk.name_bytes = 0, 0, end + 1
    return True


@ib.function
def _match_name(member: Member, names: ib.Array, previous: int, wanted: ib.Ragged) -> None:
    end = member.name
    while names[end]:
        end += 1
    member.continues = previous >= 0 and _starts_with(names[previous:], names[member.name : end + 1])
    for slot in range(len(wanted)):
        if _starts_with(names[end + 1 :], wanted[slot]):
            member.slot = slot
            break


@ib.function
def _read_integer(member: Member, text: ib.Array) -> None:
    start, end = 0, len(text)
    while start < end and text[start] in _BLANKS:
        start += 1
    while start < end and text[end - 1] in _BLANKS:
        end -= 1
    first = start + int(start < end and text[start] == _MINUS)
    value, last = _decimal(text, first)
    member.number, member.is_number = -value if first > start else value, first < last == end
