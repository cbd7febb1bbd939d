"""The kernels that sort ordinary files into kinds, and that rewrite and compare their elements."""

import numpy as np

import inbounds as ib
from inbounds.archive.dicom import tags
from inbounds.archive.dicom.byte_writer import ByteWriter
from inbounds.archive.dicom.elements import Elements
from inbounds.archive.dicom.walker import (
    MAX_DEPTH,
    ElementWalker,
    Level,
    Token,
    has_long_header,
    has_prefix,
    start_walk,
    vr_dictionary,
)
from inbounds.batching.record import Record
from inbounds.image.containers.dicom.elements import UNDEFINED_LENGTH, VR, read_unsigned

_KEY_BYTES = 512
_PIXEL_TAG_BYTES = tags.PIXEL_DATA >> 16 | (tags.PIXEL_DATA & 0xFFFF) << 16
_LUT_TAGS = *tags.LUT_SEQUENCES, tags.LUT_DESCRIPTOR
_ZERO, _NINE, _SPACE, _TILDE = b"09 ~"
_CHANGED = *tags.WRITER, *tags.ENCODING, *tags.LOSSY
_RUN_STARTS = sorted({tags.META_LENGTH, tags.META_END, *_CHANGED, *(tag + 1 for tag in _CHANGED)})
"""The elements are written in runs, which start at these tags. Each that may be replaced is a run alone."""


@ib.struct
class PixelSpan(Record):
    """Where a file has the value of its pixel data. `start` is 0 if the file is declined."""

    start: int = 0
    size: int = 0
    fragments: int = 0
    """The number of items, the offset table's included, or 0 if the data is not encapsulated."""


def describe_elements(files: ib.Slices) -> tuple[ib.Array, ib.Array]:
    """Return each file's `PixelSpan`, and a key that is equal for files whose elements are of one kind."""
    spans, keys = np.zeros(len(files), PixelSpan.dtype), np.zeros((len(files), _KEY_BYTES), np.uint8)
    _describe.forall(len(files))(spans, keys, files, vr_dictionary())
    return spans, keys


# A higher level takes much longer to compile, and gains little.
@ib.kernel(checks="in_place", opt_level=1)
def _describe(
    spans: ib.Array, keys: ib.Array, files: ib.Ragged, dictionary: tuple[ib.Array, ib.Array]
) -> None:
    file = ib.global_id()
    if not has_prefix(files[file]):
        return
    walker = start_walk(files[file], dictionary, ib.local(MAX_DEPTH, Level.dtype), False)
    key = ByteWriter(keys[file])
    span, sop_uids, has_nested_sign = PixelSpan(), 0, False
    while (token := walker.advance()) != Token.END:
        if token == Token.DECLINED or (token != Token.LEAVE and _needs_pydicom(walker, token)):
            return
        element = walker.element
        if token == Token.LEAVE or walker.depth > (token == Token.ENTER):
            has_nested_sign |= element.tag == tags.PIXEL_REPRESENTATION
            continue
        _add_to_key(key, walker, token)
        if token == Token.VALUE and element.tag == tags.PIXEL_DATA:
            span = PixelSpan(element.start, element.length, walker.fragments)
        elif token == Token.VALUE and element.tag in tags.META_SOP and element.length:
            sop_uids += _ZERO <= walker.value()[0] <= _NINE
    key.put(1 + walker.levels[0].is_implicit, 1)
    if (
        key.is_complete
        and sop_uids == len(tags.META_SOP)
        and not (has_nested_sign and walker.depends_on_sign)
    ):
        spans[file] = span


@ib.function
def _needs_pydicom(walker: ElementWalker, token: int) -> bool:
    """Return whether the rules would read more of an element than a key holds, or pydicom would change it."""
    element, depth = walker.element, walker.depth - (token == Token.ENTER)
    if depth == 0 and element.tag >> 16 < tags.FIRST_DATA_SET_GROUP:
        return element.tag >> 16 != tags.META_GROUP or element.vr == VR.SQ
    if element.tag == tags.CHARACTER_SET:
        return element.vr != VR.CS or not _is_normal_text(walker.value())
    if walker.levels[depth].is_implicit and element.tag in _LUT_TAGS:
        return True
    return token == Token.VALUE and element.vr == VR.SQ and _may_hold_compressed_icon(walker.value())


@ib.function
def _is_normal_text(text: ib.Array) -> bool:
    """Return whether pydicom, which parses this one value at once, would write the same bytes for it."""
    is_normal = len(text) % 2 == 0 and (len(text) == 0 or text[len(text) - 2] != _SPACE)
    for character in text:
        is_normal &= _SPACE <= character <= _TILDE
    return is_normal


@ib.function
def _may_hold_compressed_icon(sequence: ib.Array) -> bool:
    for at in range(len(sequence) - 11):
        if read_unsigned(sequence, at, 4, False) == _PIXEL_TAG_BYTES:
            lengths = read_unsigned(sequence, at + 4, 4, False), read_unsigned(sequence, at + 8, 4, False)
            if UNDEFINED_LENGTH in lengths:
                return True
    return False


@ib.function
def _add_to_key(key: ByteWriter, walker: ElementWalker, token: int) -> None:
    element = walker.element
    tag = element.tag & 0xFF00FFFF if element.tag >> 16 & 0xFF01 == 0x6000 else element.tag
    has_value = tag in tags.KIND_VALUES and token == Token.VALUE
    if tag in tags.KIND_VALUES or tag in tags.KIND_PRESENCE or tag == tags.PIXEL_DATA:
        has_length = has_value or (tag == tags.PIXEL_DATA and not walker.fragments)
        key.put(element.tag | element.vr << 32, 6)
        key.put(element.length if has_length else UNDEFINED_LENGTH, 4)
    if has_value:
        key.put_bytes(walker.value())


def rewrite_elements(files: ib.Slices, spans: ib.Array, is_signed: bool) -> list[Elements]:
    """Return the elements of files of one kind, with explicit VRs, but for the pixel data."""
    starts = np.zeros(len(files) + 1, np.int64)
    ((files.lengths - spans["size"]) * 3 // 2).cumsum(out=starts[1:])  # At most, 8 bytes become 12.
    buffer, cuts = np.empty(starts[-1], np.uint8), np.empty((len(files), len(_RUN_STARTS) + 1), np.int64)
    _rewrite.forall(len(files))(
        buffer, cuts, starts, files, np.array(_RUN_STARTS), vr_dictionary(), is_signed
    )
    cuts += starts[:-1, None]
    data, used = buffer.tobytes(), np.flatnonzero(np.diff(cuts).any(axis=0))
    keys = [_RUN_STARTS[run] for run in used]
    bounds = zip(cuts[:, used].tolist(), cuts[:, used + 1].tolist(), strict=True)
    return [dict(zip(keys, map(data.__getitem__, map(slice, *each)), strict=True)) for each in bounds]


@ib.kernel(checks="in_place", opt_level=1)
def _rewrite(
    buffer: ib.Array,
    cuts: ib.Array,
    starts: ib.Array,
    files: ib.Ragged,
    run_starts: ib.Array,
    dictionary: tuple[ib.Array, ib.Array],
    is_signed: bool,
) -> None:
    """Each sequence and item that is entered gets a defined length. `cuts` gets the bounds of the runs."""
    file, run = ib.global_id(), 0
    walker = start_walk(files[file], dictionary, ib.local(MAX_DEPTH, Level.dtype), is_signed)
    out, value_starts = ByteWriter(buffer[starts[file] : starts[file + 1]]), ib.local(MAX_DEPTH, ib.i64)
    while (token := walker.advance()) < Token.END:
        element, depth = walker.element, walker.depth - (token == Token.ENTER)
        if token == Token.LEAVE:
            out.patch(value_starts[depth] - 4, out.size - value_starts[depth], 4)
            continue
        while depth == 0 and run < len(run_starts) and run_starts[run] <= element.tag:
            cuts[file, run], run = out.size, run + 1
        if depth or element.tag != tags.PIXEL_DATA:
            _put_header(out, element.tag, element.vr, element.length, is_item=depth % 2 == 1)
            value_starts[depth] = out.size
            if token == Token.VALUE:
                out.put_bytes(walker.value())
    assert token == Token.END and out.is_complete
    for later in range(run, cuts.shape[1]):
        cuts[file, later] = out.size


@ib.function
def _put_header(out: ByteWriter, tag: int, vr: int, length: int, is_item: bool) -> None:
    out.put(tag >> 16 | (tag & 0xFFFF) << 16, 4)
    is_long = has_long_header(vr)
    if not is_item:
        out.put(vr >> 8 | (vr & 0xFF) << 8, 4 if is_long else 2)
    out.put(length, 4 if is_item or is_long else 2)


def have_same_elements(old: ib.Slices, new: ib.Slices, ignored: tuple[int, ...], is_signed: bool) -> ib.Array:
    """Return whether each pair of files that were not declined has the same tags, VRs and bytes of values.

    Files that do not may yet have the same values, as pydicom reads them.
    """
    flags = np.empty(len(old), bool)
    _compare.forall(len(old))(flags, old, new, np.array(ignored), vr_dictionary(), is_signed)
    return flags


@ib.kernel(checks="in_place", opt_level=1)
def _compare(
    flags: ib.Array,
    old_files: ib.Ragged,
    new_files: ib.Ragged,
    ignored: ib.Array,
    dictionary: tuple[ib.Array, ib.Array],
    is_signed: bool,
) -> None:
    file = ib.global_id()
    old = start_walk(old_files[file], dictionary, ib.local(MAX_DEPTH, Level.dtype), is_signed)
    new = start_walk(new_files[file], dictionary, ib.local(MAX_DEPTH, Level.dtype), is_signed)
    token, is_same = int(Token.VALUE), True
    while is_same and token < Token.END:
        token = _next_compared(old, ignored, False)
        is_same = _next_compared(new, ignored, token == Token.ENTER) == token
        if is_same and token < Token.LEAVE:
            is_same = old.element.tag == new.element.tag and old.element.vr == new.element.vr
        if is_same and token == Token.VALUE:
            is_same = _are_equal(old.value(), new.value())
    flags[file] = is_same and token == Token.END


@ib.function
def _next_compared(walker: ElementWalker, ignored: ib.Array, enters_any_sequence: bool) -> int:
    while True:
        token, is_ignored = walker.advance(enters_any_sequence), False
        for tag in ignored:
            is_ignored |= tag == walker.element.tag
        if not (is_ignored and token == Token.VALUE and walker.depth == 0):
            return token


@ib.function
def _are_equal(a: ib.Array, b: ib.Array) -> bool:
    are_equal = len(a) == len(b)
    for at in range(min(len(a), len(b))):
        are_equal &= a[at] == b[at]
    return are_equal
