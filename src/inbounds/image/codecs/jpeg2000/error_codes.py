"""The reasons to refuse a JPEG 2000 file."""

from inbounds.batching.error_codes import ErrorCode


class Jpeg2000Error(ErrorCode):
    TRUNCATED_BOX = "truncated", "the file ends before its codestream box"
    TRUNCATED_TILE_PART = "truncated", "the codestream ends inside a tile-part"
    TRUNCATED_PACKETS = "truncated", "the codestream ends before its last packet"

    BOX = "damaged", "a box has an impossible length"
    PALETTE = "damaged", "the palette and component mapping boxes do not fit the codestream"
    NO_SIZ = "damaged", "the codestream does not start with the SOC and SIZ markers"
    SIZ = "damaged", "the SIZ marker has an impossible size, origin, depth or subsampling"
    NO_DEFAULTS = "damaged", "the main header lacks its COD or QCD marker"
    COMPONENT = "damaged", "a COC, QCC or RGN marker names a component that does not exist"
    CODING_STYLE = "damaged", "a COD or COC marker has an impossible value"
    QUANTISATION = "damaged", "a QCD or QCC marker does not fit the sub-bands"
    COLOR_TRANSFORM = "damaged", "the colour transform needs three components of one size and wavelet"
    POC = "damaged", "a POC marker has an impossible value"
    PPM = "damaged", "the PPM markers do not fit the tile-parts"
    SOT = "damaged", "a tile-part has an impossible length or number"
    TILE_MISSING = "damaged", "a tile is missing"
    PACKET_MISSING = "damaged", "a tile lacks some of its tile-parts or packets"
    PACKET_EXTRA = "damaged", "a tile has data after its last packet"
    PACKET_HEADER = "damaged", "a packet header is invalid"
    PACKET_LENGTH = "damaged", "a packet runs past the end of its tile-part"
    CODE_BLOCK = "damaged", "a code-block's coded data is invalid"

    PART_2 = "unsupported", "JPEG 2000 Part 2 extensions"
    EMPTY_COMPONENT = (
        "unsupported",
        "a component has no samples at this size; decode_components gives the others",
    )
    DEPTH = "unsupported", "samples of more than 32 bits"
    MAGNITUDE = "unsupported", "coefficients that do not fit 32-bit arithmetic"
    SIDE = "unsupported", "the image is too large: the limit is 2^29 samples a side"
    BOX_DEPTH = "unsupported", "boxes are nested too deeply: the limit is {box_depth:,} levels"
    TILES = "unsupported", "too many tiles, or components of tiles: the limit is {tiles:,} tiles"
    CODE_BLOCKS = "unsupported", "too many code-blocks or precincts: the limit is {code_blocks:,} code-blocks"
    ROI = "unsupported", "a region of interest (RGN), which few HTJ2K decoders could read"
