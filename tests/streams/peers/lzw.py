"""libtiff, imagecodecs and an encoder with every oddity, and imagecodecs as the reference decoder."""

import io
import itertools

import imagecodecs
from PIL import Image
from streams.inputs import originals

CLEAR, END = 256, 257


def compress(data):
    return imagecodecs.lzw_encode(data)


def libtiff(data):
    Image.frombytes("L", (len(data), 1), data).save(file := io.BytesIO(), "TIFF", compression="tiff_lzw")
    tags = Image.open(file).tag_v2
    return file.getvalue()[tags[273][0] :][: tags[279][0]]


def _width(number, is_old):
    return min((258 + number - is_old).bit_length(), 12)


def packed(codes, is_old=False):
    fields, number = [], 0
    for code in codes:
        field = f"{code:0{_width(number, is_old)}b}"
        fields.append(field[::-1] if is_old else field)
        number = 0 if code == CLEAR else number + 1
    bits = "".join(fields)
    bits += "0" * (-len(bits) % 8)
    return int(bits[::-1] if is_old else bits, 2).to_bytes(len(bits) // 8, "little" if is_old else "big")


def codes_of(data, counts=(3837,)):
    """The codes without the end code. The segments take their numbers of codes from `counts` in turn."""
    codes, at = [], 0
    for count in itertools.cycle(counts):
        codes.append(CLEAR)
        table = {}
        for number in range(count):
            if at == len(data):
                return codes
            code, at = data[at], at + 1
            while at < len(data) and (code, data[at]) in table:
                code, at = table[code, data[at]], at + 1
            codes.append(code)
            if at < len(data) and 258 + number < 4096:
                table[code, data[at]] = 258 + number


def seeds(codec):
    data = originals(7, 32, 2500)
    streams = [compress(each) for each in data] + [libtiff(each) for each in data[:8] if each]
    counts = (3837,), (0, 1, 2, 0, 0, 40), (253, 254, 255), (300, 9)
    return streams + [
        packed([*codes_of(each, counts[k % 4]), END], is_old=k % 3 == 0) for k, each in enumerate(data)
    ]


def _unpacked(stream):
    """The whole codes of a stream, up to its end code."""
    is_old, at, number = stream[0] == 0, 0, 0
    bits = "".join(f"{byte:08b}"[:: -1 if is_old else 1] for byte in stream)
    while len(field := bits[at : at + (width := _width(number, is_old))]) == width:
        yield (code := int(field[::-1] if is_old else field, 2))
        if code == END:
            return
        at, number = at + width, 0 if code == CLEAR else number + 1


def lacks_end_code(stream):
    return END not in _unpacked(stream)


def reference(stream, codec):
    """imagecodecs reads unset memory if a Clear code is followed by no literal, so it is not given that."""
    if not stream or any(a == CLEAR and b > END for a, b in itertools.pairwise(_unpacked(stream))):
        return None
    try:
        return bytes(imagecodecs.lzw_decode(stream))
    except imagecodecs.LzwError:
        return None


def may_differ(stream, codec, ours, theirs):
    """imagecodecs may lose the last bits of a stream that has no end code. Adding one shows what is right."""
    is_error, codes = isinstance(ours, Exception), list(_unpacked(stream)) if stream else []
    if not codes:
        return False
    right = reference(packed([*codes, END], stream[0] == 0), codec)
    if not is_error:
        return ours == right
    return right is None or theirs is None or len(right) != len(theirs)  # We were given their size.
