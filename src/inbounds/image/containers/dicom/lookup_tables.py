"""Reads lookup tables from a pydicom data set: those of PS3.3 C.11, and the palettes of C.7.6.3 and C.7.9."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inbounds.batching.errors import DecodeError

_WORD = 1 << 16
_COLORS = "Red", "Green", "Blue", "Alpha"
_DISCRETE, _LINEAR, _INDIRECT = range(3)


class LookupTable(NamedTuple):
    entries: NDArray[np.uint16]
    """A palette has a row of red, green, blue and perhaps alpha for each entry."""
    first: int
    """The input that the first entry maps."""
    white: int
    """The entry that stands for full intensity."""


def read_lut(item: Any, name: str, byte_order: str, is_input_signed: bool) -> LookupTable:
    """Read an item of a Modality, VOI or Presentation LUT Sequence. `name` is what messages call it."""
    size, first, bits = _descriptor(item.get("LUTDescriptor"), name, byte_order, is_input_signed)
    entries = _entries(_words(item.get("LUTData"), byte_order), size, name)
    # Writers declare 16 bits for entries of 12, which would be shown as black, and also the reverse.
    used = max(int(entries.max()).bit_length(), 8)
    return LookupTable(entries, first, (1 << (bits if used <= bits <= min(used + 1, 16) else used)) - 1)


def read_palette(dataset: Any, byte_order: str, is_input_signed: bool) -> LookupTable:
    """Read a palette, whether it is segmented or not. Its entries say whether they have 8 bits or 16."""
    descriptor = dataset.get("RedPaletteColorLookupTableDescriptor")
    size, first, bits = _descriptor(descriptor, "palette", byte_order, is_input_signed)
    channels = []
    for color in _COLORS:
        name, keyword = f"{color.lower()} palette", f"{color}PaletteColorLookupTableData"
        plain, segments = (_words(dataset.get(each), byte_order) for each in (keyword, f"Segmented{keyword}"))
        if len(segments) and not len(plain):
            plain = _expand(segments.view(np.uint8) if bits <= 8 else segments, size, name)
        if len(plain) or color != "Alpha":
            channels.append(_entries(plain, size, name))
    entries = np.stack(channels, axis=1)
    white = 255 if entries.max() <= 255 else _WORD - 1
    if entries[:, 3:].max(initial=0) <= 255:  # Alpha has 8 bits even where the colours have 16.
        entries[:, 3:] *= white // 255
    return LookupTable(entries, first, white)


def _damaged(cause: str) -> DecodeError:
    return DecodeError("damaged", cause, None)


def _words(value: Any, byte_order: str) -> NDArray[np.uint16]:
    """The little-endian words of a value whose VR is OW, US or SS."""
    if isinstance(value, bytes):
        return np.frombuffer(value + b"\0" * (len(value) % 2), f"{byte_order}u2").astype("<u2")
    return np.array(() if value is None else value, np.int64).reshape(-1).astype("<u2")


def _descriptor(value: Any, name: str, byte_order: str, is_input_signed: bool) -> tuple[int, int, int]:
    """The number of entries, the first input that is mapped, and the bits of an entry."""
    if len(words := _words(value, byte_order)) != 3:
        raise _damaged(f"the {name} has no descriptor of three numbers")
    size, first, bits = words.tolist()
    # With an implicit VR, only the table's input tells whether the second number has a sign.
    is_signed = is_input_signed or (not isinstance(value, bytes) and value[1] < 0)
    return size or _WORD, first - _WORD * (is_signed and first >= _WORD // 2), bits


def _entries(words: NDArray[np.uint16], size: int, name: str) -> NDArray[np.uint16]:
    """The entries in a table's data. Those of 8 bits may take a byte or a word each."""
    if len(words) >= size:
        return words[:size]
    if len(words) != (size + 1) // 2:
        raise _damaged(f"the {name} has {len(words):,} of its {size:,} entries")
    return words.view(np.uint8)[:size].astype(np.uint16)


def _expand(data: NDArray[Any], size: int, name: str) -> NDArray[np.uint16]:
    """Expand the segments of PS3.3 C.7.9.2 to `size` entries."""
    segments, numbers, at = list[tuple[int, int, NDArray[Any]]](), {}, 0
    while at + 2 < len(data):  # No segment with an entry is shorter, so what remains is padding.
        opcode, length = data[at : at + 2].tolist()
        extent = {_DISCRETE: length, _LINEAR: 1, _INDIRECT: 4 // data.itemsize}.get(opcode)
        if extent is None or at + 2 + extent > len(data):
            raise _damaged(f"the {name} has an invalid segment at its byte {at * data.itemsize:,}")
        numbers[at * data.itemsize] = len(segments)
        segments.append((opcode, length, data[at + 2 : at + 2 + extent]))
        at += 2 + extent

    entries, count, empties = np.empty(size + _WORD, np.uint16), 0, 0
    for segment in segments:
        copied = [segment]
        if segment[0] == _INDIRECT:
            offset = int.from_bytes(segment[2].tobytes(), "little")
            # The standard counts this offset in bytes, and pydicom in entries.
            first = numbers.get(offset, numbers.get(offset * data.itemsize, len(segments)))
            copied = segments[first : first + segment[1]]
        for opcode, length, values in copied:
            empties += not length
            if opcode == _INDIRECT or (opcode == _LINEAR and not count) or empties > size:
                raise _damaged(f"the segments of the {name} are in an invalid order")
            if opcode == _LINEAR and length:
                start, end = int(entries[count - 1]), int(values[0])
                values = np.linspace(start + (end - start) / length, end, length).round()
            entries[count : count + length] = values[:length]
            if (count := count + length) >= size:
                return entries[:size]
    raise _damaged(f"the {name} has {count:,} of its {size:,} entries")
