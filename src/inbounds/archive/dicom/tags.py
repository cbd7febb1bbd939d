"""The tags of the elements that a conversion reads or writes."""

META_GROUP, META_LENGTH, META_END = 0x0002, 0x00020000, 0x00030000
FIRST_DATA_SET_GROUP, LAST_DATA_SET_GROUP = 0x0004, 0xFFFD
"""Other groups are for commands, file meta elements and items."""

SYNTAX = 0x00020010
WRITER = 0x00020001, SYNTAX, 0x00020012, 0x00020013
"""The file meta elements that describe the encoding and the program that wrote it."""
META_SOP = 0x00020002, 0x00020003
"""The file meta elements for the SOP class and instance, which the writer fills in if they are missing."""

CHARACTER_SET = 0x00080005
PHOTOMETRIC, PLANAR, PIXEL_REPRESENTATION = 0x00280004, 0x00280006, 0x00280103
OFFSETS, LENGTHS, TOTAL_LENGTH, PIXEL_DATA = 0x7FE00001, 0x7FE00002, 0x7FE00003, 0x7FE00010
ENCODING = PHOTOMETRIC, PLANAR, OFFSETS, LENGTHS, TOTAL_LENGTH, PIXEL_DATA
"""The elements that are written anew."""
LOSSY = IS_LOSSY, LOSSY_RATIO, LOSSY_METHOD = 0x00282110, 0x00282112, 0x00282114

DIRECTORY_RECORDS, SIGNATURES, LUT_DESCRIPTOR = 0x00041220, 0xFFFAFFFA, 0x00283002
LUT_SEQUENCES = 0x00283000, 0x00283010
OVERLAY_POSITION, OVERLAY_DATA = 0x0102, 0x3000
"""These are element numbers, in any of the overlays' groups."""

KIND_VALUES = (
    *(META_SOP[0], SYNTAX, 0x00080016),  # The SOP class is stated twice.
    *(0x00280002, PHOTOMETRIC, PLANAR, 0x00280008, 0x00280010, 0x00280011),
    *(0x00280100, 0x00280101, 0x00280102, PIXEL_REPRESENTATION, IS_LOSSY, 0x60000000 | OVERLAY_POSITION),
)
KIND_PRESENCE = (
    *(DIRECTORY_RECORDS, LOSSY_RATIO, LOSSY_METHOD, 0x60000000 | OVERLAY_DATA),
    *(OFFSETS, LENGTHS, TOTAL_LENGTH, 0x7FE00008, 0x7FE00009, SIGNATURES),
)
"""Files of one kind agree in the values of `KIND_VALUES`, and in which of `KIND_PRESENCE` they have.

Every element that the rules read of an ordinary file must be in one of the two. Group 6000 stands for all
the overlays' groups.
"""
