"""Every reason to refuse a file. Kernels report the number; the host turns it into words."""

import enum

from inbounds.image.errors import DecodeError, Kind
from inbounds.image.limits import Limits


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
    CUT_PACKETS = "truncated", "the codestream ends before its last packet"
    CUT_SCAN = "truncated", "the file ends inside a scan"
    CUT_SCANS = "truncated", "the file ends before its last scan"

    CHANGED = "damaged", "the file changed while it was being read"
    BOX = "damaged", "a box has an impossible length"
    PALETTE = "damaged", "the palette and component mapping boxes do not fit the codestream"
    NO_SIZ = "damaged", "the codestream does not start with the SOC and SIZ markers"
    MARKER = "damaged", "a marker is missing or out of place"
    MARKER_LENGTH = "damaged", "a marker segment has an impossible length"
    SIZ = "damaged", "the SIZ marker has an impossible size, origin, depth or subsampling"
    NO_DEFAULTS = "damaged", "the main header lacks its COD or QCD marker"
    COMPONENT = "damaged", "a COC, QCC or RGN marker names a component that does not exist"
    CODING_STYLE = "damaged", "a COD or COC marker has an impossible value"
    QUANTISATION = "damaged", "a QCD or QCC marker does not fit the sub-bands"
    COLOUR_TRANSFORM = "damaged", "the colour transform needs three components of one size and wavelet"
    POC = "damaged", "a POC marker has an impossible value"
    PPM = "damaged", "the PPM markers do not fit the tile-parts"
    SOT = "damaged", "a tile-part has an impossible length or number"
    TILE_MISSING = "damaged", "a tile is missing"
    PACKET_MISSING = "damaged", "a tile lacks some of its tile-parts or packets"
    PACKET_EXTRA = "damaged", "a tile has data after its last packet"
    PACKET_HEADER = "damaged", "a packet header is invalid"
    PACKET_LENGTH = "damaged", "a packet runs past the end of its tile-part"
    CODE_BLOCK = "damaged", "a code-block's coded data is invalid"
    FRAME = "damaged", "the frame header has an impossible size, precision or sampling factor"
    DQT = "damaged", "a DQT marker has an impossible value or length"
    DHT = "damaged", "a DHT marker has an impossible value or length"
    SCAN = "damaged", "a scan header has an impossible value"
    NO_TABLE = (
        "damaged",
        "a scan needs a table that is missing or invalid; tables that are kept apart go in `tables`",
    )
    PROGRESSION = "damaged", "a scan repeats or skips some bits of a coefficient"
    RESTART_ROWS = "damaged", "a lossless scan restarts inside a row"
    NO_IMAGE = "damaged", "the file has no scan; if it holds only tables, pass it as `tables`"
    SCAN_MISSING = "damaged", "a component has no scan"
    SHORT_SCAN = "damaged", "a scan or a restart interval ends before its last block"
    RESTART = "damaged", "a restart marker is out of sequence"
    HUFFMAN = "damaged", "a scan's Huffman-coded data is invalid"

    UNKNOWN_FORMAT = "unsupported", "this is not a JPEG or JPEG 2000 file"
    JPEG = "unsupported", "this is a JPEG file, not JPEG 2000"
    PNG = "unsupported", "this is a PNG file, not JPEG or JPEG 2000"
    GIF = "unsupported", "this is a GIF file, not JPEG or JPEG 2000"
    WEBP = "unsupported", "this is a WebP file, not JPEG or JPEG 2000"
    HEIF = "unsupported", "this is a HEIF or AVIF file, not JPEG or JPEG 2000"
    LFS_POINTER = "unsupported", "this is a Git LFS pointer, whose file has not been fetched"
    TIFF = "unsupported", "this is a TIFF file; pass the bytes of its tiles"
    DICOM = "unsupported", "this is a DICOM file; `image.read_dicom` reads it"
    HTML = "unsupported", "this is HTML or XML, perhaps the error page of a failed download"
    ARITHMETIC = "unsupported", "JPEG with arithmetic coding"
    HIERARCHICAL = "unsupported", "hierarchical JPEG"
    JPEG_LS = "unsupported", "this is a JPEG-LS file"
    DNL = "unsupported", "a JPEG image whose height follows its first scan, in a DNL marker"
    COMPONENTS = "unsupported", "a JPEG image of more than four components"
    PART_2 = "unsupported", "JPEG 2000 Part 2 extensions"
    EMPTY_COMPONENT = (
        "unsupported",
        "a component has no samples at this size; decode_components gives the others",
    )
    DEPTH = "unsupported", "samples of more than 32 bits"
    MAGNITUDE = "unsupported", "coefficients that do not fit 32-bit arithmetic"
    FILE_SIZE = "unsupported", "the file is too large: the limit is 4 GiB"
    SIDE = "unsupported", "the image is too large: the limit is 2^29 samples a side"

    IMAGE_SIZE = "unsupported", "the image is too large: the limit is {decoded_bytes:,} decoded bytes"
    TILES = "unsupported", "too many tiles, or components of tiles: the limit is {tiles:,} tiles"
    CODE_BLOCKS = "unsupported", "too many code-blocks or precincts: the limit is {code_blocks:,} code-blocks"
    EFFORT = "unsupported", "too many layers or markers to read: the limit is {code_blocks:,} code-blocks"
    SCANS = "unsupported", "too many scans to read: the limit is {code_blocks:,} code-blocks"
    INTERVALS = "unsupported", "too many restart intervals: the limit is that of {code_blocks:,} code-blocks"
    BOX_DEPTH = "unsupported", "boxes are nested too deeply: the limit is {box_depth:,} levels"

    FRACTIONAL_SAMPLING = "unsupported", "sampling factors whose ratio is a fraction, which HTJ2K cannot hold"
    ROI = "unsupported", "a region of interest (RGN), which few HTJ2K decoders could read"

    REDUCE = "request", "`reduce` is more than the image's decomposition levels, which are 3 for lossy JPEG"
    REGION = "request", "the region is not inside the image"
    NO_PIXELS = "request", "no pixel of the image or region is left at this `reduce`"
    NOT_YCBCR = "request", 'color="ycbcr" needs three components'
    TABLES = "request", "`tables` is not a sound JPEG stream"
    TENSOR_SIZE = "request", "its size is not that of the batch's first image: give `size`"
    TENSOR_CHANNELS = "request", "its channels do not fit the tensor's: see `channels`"


_BY_NUMBER = {int(problem): problem for problem in Problem}


def decode_error(
    number: int, offset: int, given: Limits, filename: str | None, index: int | None
) -> DecodeError:
    problem = _BY_NUMBER[number]
    return DecodeError(problem.kind, problem.cause.format(**vars(given)), offset, filename, index)
