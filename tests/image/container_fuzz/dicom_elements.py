"""A DICOM file as a tree of elements that can be written with any fault, and the mutations of such trees."""

import copy
import pickle
import struct
import zlib
from dataclasses import dataclass

from image.container_fuzz.common import near_or_edge, with_changed_bytes
from pydicom import datadict, encaps, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

UNDEFINED = 0xFFFFFFFF


_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_VRS = ("US", "SS", "UL", "SL", "UV", "FL", "FD", "AT", "DS", "IS", "CS", "UI", "LO", "PN", "DA", "UT")
_VRS += ("OB", "OW", "OF", "OV", "UN", "SQ", "ZZ", "\0\0")
_SIZES = {"US": 2, "SS": 2, "OW": 2, "UL": 4, "SL": 4, "UV": 8, "OV": 8}
_NUMBERS = (
    b"0",
    b"1",
    b"2",
    b"3",
    b"-1",
    b"0.5",
    b"1,5",
    b"1e308",
    b"1e-320",
    b"nan",
    b"inf",
    b"65536",
    b"x",
    b"",
)
_NUMBERS += (b"2147483647", b"99999999999999999999")
_WORDS = (b"MONOCHROME1", b"MONOCHROME2", b"RGB", b"PALETTE COLOR", b"YBR_FULL", b"YBR_FULL_422", b"YBR_RCT")
_WORDS += (b"YBR_ICT", b"YBR_PARTIAL_420", b"CMYK", b"LOCALIZER", b"ISO_IR 192", b"ISO 2022 IR 87", b"RTDOSE")
_WORDS += (b"..", b"/", b"A\0B", b"\xff\xfe", b"\x1b$B", b"{0}%s", b"A" * 300, b"")
_UIDS = (*uid.AllTransferSyntaxes, uid.VLWholeSlideMicroscopyImageStorage, uid.MediaStorageDirectoryStorage)
_UIDS += (uid.RTDoseStorage, uid.EnhancedCTImageStorage, "1.2.3", "")
_KEYWORDS = """
    NumberOfFrames PlanarConfiguration RescaleSlope RescaleIntercept DoseGridScaling GridFrameOffsetVector
    ImagePositionPatient ImageOrientationPatient PixelSpacing ImagerPixelSpacing SliceThickness ImageType
    SpacingBetweenSlices InstanceNumber AcquisitionNumber TemporalPositionIdentifier EchoNumbers Modality
    SpecificCharacterSet ModalityLUTSequence SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    IconImageSequence ExtendedOffsetTable ExtendedOffsetTableLengths EncapsulatedPixelDataValueTotalLength
    FloatPixelData PixelData PixelPaddingValue LossyImageCompression RedPaletteColorLookupTableDescriptor
    SegmentedRedPaletteColorLookupTableData DataSetTrailingPadding DirectoryRecordSequence TransferSyntaxUID
    SourceApplicationEntityTitle CommandGroupLength TotalPixelMatrixRows ReferencedFileID
"""
_TAGS = (*map(datadict.tag_for_keyword, _KEYWORDS.split()), 0x00280000, 0x7FE00000, 0x60000100, 0x60003000)
_TAGS += (0x00090010, 0x00091001, 0x7FE11001, _ITEM, _ITEM_END, _SEQUENCE_END)


@dataclass(eq=False)
class Element:
    """An element, or an item if `vr` is empty. A list as its value holds items, fragments or elements."""

    tag: int
    vr: str
    value: bytes | list
    length: int | None = None
    """What its header says, if that is not the length of its value."""
    link: "Element | None" = None
    """The item whose offset is its value."""
    offset: int = 0


@dataclass
class File:
    meta: list[Element]
    elements: list[Element]
    syntax: uid.UID
    """The transfer syntax in which the file is written, whatever `meta` says."""
    preamble: bytes = bytes(128) + b"DICM"

    def encoded(self):
        out = bytearray(self.preamble)
        _write(meta := bytearray(), self.meta, "<", is_implicit=False)
        out += struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(meta)) + meta
        start = len(out)
        for _ in range(2):  # The first pass finds the offsets for the links.
            del out[start:]
            _write(out, self.elements, "><"[self.syntax.is_little_endian], self.syntax.is_implicit_VR)
        if self.syntax.is_deflated:
            out[start:] = zlib.compress(out[start:], wbits=-15)
        return bytes(out)


def file_of(dataset):
    syntax = dataset.file_meta.TransferSyntaxUID
    meta = [each for each in _elements(dataset.file_meta, True) if each.tag & 0xFFFF]
    return File(meta, _elements(dataset, syntax.is_little_endian), syntax)


def _elements(dataset, is_little_endian):
    found = []
    for each in dataset:
        if each.VR == "SQ":
            value = [Element(_ITEM, "", _elements(item, is_little_endian)) for item in each.value]
        elif each.is_undefined_length:
            value = [Element(_ITEM, "", fragment) for fragment in encaps.generate_fragments(each.value)]
        else:
            buffer = DicomBytesIO()
            buffer.is_implicit_VR, buffer.is_little_endian = True, is_little_endian
            write_data_element(buffer, each)
            value = buffer.getvalue()[8:]
        found.append(
            Element(int(each.tag), str(each.VR), value, UNDEFINED if each.is_undefined_length else None)
        )
    return found


def _write(out, elements, order, is_implicit):
    for each in elements:
        each.offset, is_long = len(out), True
        out += struct.pack(f"{order}HH", *divmod(each.tag, 1 << 16))
        if each.vr and not is_implicit:
            is_long = each.vr in EXPLICIT_VR_LENGTH_32
            out += each.vr.encode() + bytes(2 * is_long)
        size = 4 if is_long else 2
        out += bytes(size)
        start = len(out)
        if isinstance(each.value, list):
            _write(out, each.value, order, is_implicit)
        else:
            out += struct.pack(f"{order}I", each.link.offset) if each.link else each.value
        length = (len(out) - start if each.length is None else each.length) % (1 << 8 * size)
        out[start - size : start] = struct.pack(order + "HI"[is_long], length)
        if each.length == UNDEFINED:
            out += struct.pack(f"{order}HHI", *divmod(_SEQUENCE_END if each.vr else _ITEM_END, 1 << 16), 0)


def places_in(elements):
    """Each element at any depth, with the list that holds it."""
    for each in elements:
        yield elements, each
        if isinstance(each.value, list):
            yield from places_in(each.value)


def mutated(rng, sound, others):
    """The bytes of a file after one to three changes. `others` are files to take elements from."""
    file = pickle.loads(pickle.dumps(sound))  # It is several times quicker than `deepcopy`.
    for _ in range(rng.choice((1, 1, 1, 2, 2, 3))):
        places = list(places_in(file.meta if rng.random() < 0.1 and file.meta else file.elements))
        pixels = [place for place in places if place[1].tag >> 16 in (0x28, 0x7FE0, 0xFFFE)]
        if places:
            _change(rng, *rng.choice(pixels if pixels and rng.random() < 0.4 else places), file, others)
    if rng.random() < 0.02:
        file.preamble = rng.choice((b"", b"DICM", b"II*\0" + file.preamble[4:]))
    data = file.encoded()
    return with_changed_bytes(rng, data, len(file.preamble)) if rng.random() < 0.15 else data


def _change(rng, siblings, element, file, others):
    place = siblings.index(element)
    match rng.randrange(20):
        case 0 | 1:
            del siblings[place]
        case 2:
            siblings.insert(rng.choice((place, rng.randrange(len(siblings)))), copy.copy(element))
        case 3:
            siblings.insert(rng.randrange(len(siblings)), siblings.pop(place))
        case 4 | 5:
            element.vr = element.vr and rng.choice(_VRS)
        case 6:
            element.length = rng.choice((None, near_or_edge(rng, len(element.value), 32)))
        case 7:
            element.length = None if element.length == UNDEFINED else UNDEFINED
        case 8 | 9:
            tag = rng.choice(_TAGS)
            vr = datadict.dictionary_VR(tag)[:2] if datadict.keyword_for_tag(tag) else "UL"
            value = [Element(_ITEM, "", [])] * rng.randrange(3) if vr == "SQ" else _value(rng, vr, bytes(8))
            _insert(file.elements, Element(tag, "" if tag >> 16 == 0xFFFE else vr, value))
        case 10:
            _insert(file.elements, copy.deepcopy(rng.choice(rng.choice(others).elements)))
        case 11 if not element.vr and isinstance(element.value, bytes):
            at = rng.randrange(len(element.value) // 2 + 1) * 2
            siblings[place : place + 1] = [
                Element(_ITEM, "", part) for part in (element.value[:at], element.value[at:])
            ]
        case 11:
            for _ in range(rng.choice((1, 1, 3, 150))):
                nested = [Element(_ITEM, "", [siblings[place]], UNDEFINED)]
                siblings[place] = Element(element.tag, "SQ", nested, rng.choice((None, UNDEFINED)))
        case _ if element.link and rng.random() < 0.7:
            element.link = rng.choice([each for _, each in places_in(file.elements) if not each.vr] or [None])
        case _ if isinstance(element.value, list):
            element.value = element.value[: rng.randrange(len(element.value) + 1)] * rng.choice((1, 1, 2))
        case _:
            element.link, element.value = None, _value(rng, element.vr, element.value)


def _insert(elements, new):
    """Insert an element in the order of tags, in place of any that has its tag."""
    elements[:] = [each for each in elements if each.tag != new.tag]
    elements.insert(sum(each.tag < new.tag for each in elements), new)


def _value(rng, vr, old):
    if rng.random() < 0.12:
        return rng.choice(
            (b"", old * 2, old[:-1], old[:-2], old + b"\0\0", old + b"end!", old[: len(old) // 2])
        )
    if not vr and len(old) > 64:  # A codestream's header. The codecs have a fuzzer of their own.
        return with_changed_bytes(rng, old[:48])[:48].ljust(48, b"\0") + old[48:]
    if size := _SIZES.get(vr or "UL"):
        at = rng.randrange(max(len(old) // size, 1)) * size
        number = near_or_edge(rng, int.from_bytes(old[at : at + size], "little"), 8 * size)
        return old[:at] + number.to_bytes(size, "little") + old[at + size :]
    if vr == "UI":
        new = rng.choice(_UIDS).encode()
        return new + b"\0" * (len(new) % 2)
    if vr in ("DS", "IS", "CS", "LO", "SH", "PN", "AE"):
        parts = old.rstrip(b"\0 ").split(b"\\")
        at = rng.randrange(len(parts))
        parts[at : at + rng.choice((0, 1, 1, 1, 2))] = [
            rng.choice(_NUMBERS if vr in ("DS", "IS") else _WORDS)
        ]
        new = b"\\".join(parts)
        return new + b" " * (len(new) % 2)
    return with_changed_bytes(rng, old)
