"""Every reason to refuse a file. Kernels report the number; the host turns it into words."""

import enum

from inbounds.image.errors import DecodeError, Kind
from inbounds.image.jpeg2000 import limits

_USE_COMPONENTS = "decode_components gives the components as they are coded"


class Problem(enum.IntEnum):
    kind: Kind
    cause: str

    def __new__(cls, kind: Kind, cause: str) -> "Problem":
        number = len(cls.__members__) + 1  # 0 is a file without problems.
        member = int.__new__(cls, number)
        member._value_, member.kind, member.cause = number, kind, cause
        return member

    EMPTY = "truncated", "the input is empty"
    CUT_BOX = "truncated", "the file ends before its codestream box"
    CUT_HEADER = "truncated", "the codestream ends inside a header"
    CUT_TILE_PART = "truncated", "the codestream ends inside a tile-part"
    NO_EOC = "truncated", "the codestream ends without an EOC marker"

    BOX = "damaged", "a box has an impossible length"
    NO_SIZ = "damaged", "the codestream does not start with the SOC and SIZ markers"
    MARKER = "damaged", "a marker is missing or out of place"
    MARKER_LENGTH = "damaged", "a marker segment has an impossible length"
    SIZ = "damaged", "the SIZ marker has an impossible size, origin, depth or subsampling"
    NO_DEFAULTS = "damaged", "the main header lacks its COD or QCD marker"
    COMPONENT = "damaged", "a COC or QCC marker names a component that does not exist"
    CODING_STYLE = "damaged", "a COD or COC marker has an impossible value"
    QUANTISATION = "damaged", "a QCD or QCC marker does not fit the sub-bands"
    COLOUR_TRANSFORM = "damaged", "the colour transform needs three components of one size and wavelet"
    SOT = "damaged", "a tile-part has an impossible length or number"
    TILE_MISSING = "damaged", "a tile is missing"
    PACKET_MISSING = "damaged", "a tile has too few packets"
    PACKET_EXTRA = "damaged", "a tile has data after its last packet"
    PACKET_HEADER = "damaged", "a packet header is invalid"
    PACKET_LENGTH = "damaged", "a packet runs past the end of its tile-part"
    CODE_BLOCK = "damaged", "a code-block is not a valid HT cleanup segment"

    UNKNOWN_FORMAT = "unsupported", "this is not a JPEG 2000 file"
    JPEG = "unsupported", "this is a JPEG file, not JPEG 2000"
    PNG = "unsupported", "this is a PNG file, not JPEG 2000"
    TIFF = "unsupported", "this is a TIFF file; pass the bytes of its tiles"
    DICOM = "unsupported", "this is a DICOM file; pass the bytes of its frames"
    HTML = "unsupported", "this is HTML or XML, perhaps the error page of a failed download"
    PART_1 = "unsupported", "JPEG 2000 Part 1 code-blocks; only HTJ2K is decoded"
    PART_2 = "unsupported", "JPEG 2000 Part 2 extensions"
    MIXED_MODE = "unsupported", "mixed mode (HT and Part 1 code-blocks together)"
    REFINEMENT = "unsupported", "HT refinement passes (SigProp and MagRef)"
    LAYERS = "unsupported", "several quality layers"
    POC = "unsupported", "progression order changes (POC)"
    PACKED_HEADERS = "unsupported", "packed packet headers (PPM or PPT)"
    RGN = "unsupported", "a region of interest (RGN)"
    PALETTE = "unsupported", f"a palette; {_USE_COMPONENTS}"
    CHANNEL_ORDER = "unsupported", f"reordered channels; {_USE_COMPONENTS}"
    SYCC = "unsupported", f"the sYCC colour space; {_USE_COMPONENTS}"
    EMPTY_COMPONENT = "unsupported", "a component that subsampling leaves without samples"

    DEPTH = "unsupported", f"samples of more than {limits.MAX_DEPTH} bits"
    MAGNITUDE = "unsupported", f"coefficients of more than {limits.MAX_MAGNITUDE_BITS} bits"
    FILE_SIZE = "unsupported", "the file is too large: the limit is 4 GiB"
    IMAGE_SIZE = "unsupported", "the image is too large: the limit is 4 GiB decoded, and 2^30 samples a side"
    COMPONENTS = "unsupported", f"too many components: the limit is {limits.MAX_COMPONENTS:,}"
    TILES = (
        "unsupported",
        f"too many tiles: the limit is {limits.MAX_TILES:,}, "
        f"and {limits.MAX_TILE_COMPONENTS:,} tile-components",
    )
    PRECINCTS = "unsupported", f"too many precincts: the limit is {limits.MAX_PRECINCTS:,}"
    CODE_BLOCKS = "unsupported", f"too many code-blocks: the limit is {limits.MAX_CODE_BLOCKS:,}"


_BY_NUMBER = {int(problem): problem for problem in Problem}


def decode_error(number: int, offset: int, filename: str | None, index: int | None) -> DecodeError:
    problem = _BY_NUMBER[number]
    return DecodeError(problem.kind, problem.cause, offset, filename, index)
