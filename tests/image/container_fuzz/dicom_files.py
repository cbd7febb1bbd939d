"""Mutated DICOM files are read, and converted by `inbounds transcode`, whose outputs pydicom reads back."""

import contextlib
import functools
import io
import random

import numpy as np
import pydicom
from image import dicoms, jpegs
from image.container_fuzz.common import LIMITS, some_of, transcode
from image.container_fuzz.dicom_elements import file_of, mutated
from image.dicoms import item
from image.samples import picture
from pydicom import encaps, uid
from pydicom.pixels import pixel_array

from inbounds import image

GROUP = 32

_DESCRIBE_THE_CODING = {
    "PixelData",
    "PhotometricInterpretation",
    "PlanarConfiguration",
    "ExtendedOffsetTable",
}
_DESCRIBE_THE_CODING |= {"ExtendedOffsetTableLengths", "EncapsulatedPixelDataValueTotalLength"}


def _datasets():
    grey, rgb = picture(0, (8, 10))[None], np.stack([picture(seed, (8, 10, 3)) for seed in (1, 2)])
    deep = np.stack([picture(seed, (8, 10), 12, signed=True) for seed in (3, 4, 5)])
    plane = {
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "ImagePositionPatient": [0, 0, 5],
        "PixelSpacing": [1, 2],
    }
    ct = {
        **plane,
        "RescaleSlope": 2,
        "RescaleIntercept": -1024,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
    }
    enhanced = {
        "SharedFunctionalGroupsSequence": item(
            PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
            PixelMeasuresSequence=item(PixelSpacing=[1, 2]),
            PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=1),
        ),
        "PerFrameFunctionalGroupsSequence": [
            item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]))[0] for z in (4, 0, 2)
        ],
    }
    dose = {**plane, "Modality": "RTDOSE", "DoseGridScaling": 0.01, "GridFrameOffsetVector": [0, 2, 4]}
    yield dicoms.dataset(deep[:1], bits=12, **ct)
    yield dicoms.dataset(deep[:1], uid.ImplicitVRLittleEndian, 12, **ct)
    yield dicoms.dataset(deep[:1], uid.ExplicitVRBigEndian, 12, **ct)
    yield dicoms.dataset(deep, uid.DeflatedExplicitVRLittleEndian, 12, **enhanced)
    yield dicoms.dataset(dicoms.words(deep, 12), uid.ImplicitVRLittleEndian, **dose)
    yield dicoms.dataset(rgb, PlanarConfiguration=1, SpecificCharacterSet="ISO_IR 100")
    yield dicoms.dataset(rgb[:1], PhotometricInterpretation="YBR_FULL")
    yield dicoms.dataset(deep, uid.JPEG2000Lossless, 12, **enhanced)
    yield dicoms.dataset(deep[:1], uid.JPEGLosslessSV1, 12, **ct)
    yield dicoms.dataset(rgb, uid.JPEG2000, PhotometricInterpretation="YBR_ICT")
    yield dicoms.dataset(grey, uid.HTJ2KLossless)
    streams = [jpegs.pillow(frame) for frame in rgb]
    yield dicoms.dataset(rgb, uid.JPEGBaseline8Bit, streams=streams, PhotometricInterpretation="YBR_FULL_422")

    for syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian):
        made = dicoms.dataset(grey >> 4, syntax, PhotometricInterpretation="PALETTE COLOR")
        for colour in range(3):
            made.add_new(0x00281101 + colour, "US", [16, 0, 16])
            made.add_new(0x00281201 + colour, "OW", bytes(range(colour, colour + 32)))
        made.add_new(0x60003000, "OW", bytes(range(10)))
        made.private_block(9, "FUZZ", create=True).add_new(1, "UL", [1, 2])
        yield made

    streams = [dicoms.CODERS[uid.JPEG2000Lossless](frame, 8) for frame in rgb]
    made = dicoms.dataset(rgb, uid.JPEG2000Lossless, streams=streams, PhotometricInterpretation="YBR_RCT")
    made.PixelData, made.ExtendedOffsetTable, made.ExtendedOffsetTableLengths = encaps.encapsulate_extended(
        streams
    )
    yield made
    made = dicoms.dataset(rgb, uid.JPEG2000Lossless, streams=streams, PhotometricInterpretation="YBR_RCT")
    made.PixelData = encaps.encapsulate(streams, fragments_per_frame=2, has_bot=False)
    made.IconImageSequence = item(Rows=2, Columns=2, BitsAllocated=8)
    made.IconImageSequence[0].add_new("PixelData", "OB", bytes(4))
    yield made


@functools.cache
def sound_files():
    made = list(_datasets())
    for each in made:
        each.SOPInstanceUID = each.file_meta.MediaStorageSOPInstanceUID = "2.25.2"
        each.file_meta.MediaStorageSOPClassUID = each.SOPClassUID
    return [file_of(each) for each in made]


def case(seed):
    """A file, what is given to `read_dicom` for it, and the options of that call."""
    rng = random.Random(seed)
    sound = rng.choice(sound_files())
    data = mutated(rng, sound, sound_files())
    frames = [0, slice(None, None, -2)]
    options = some_of(rng, rescale=[True], partial=[True], frames=frames, color=["rgb", "ycbcr"])
    return data, [sound.encoded(), data] if rng.random() < 0.1 else data, options


def check(seeds, folder):
    cases, source, destination = [case(seed) for seed in seeds], folder / "in", folder / "out"
    outcomes = [_read(given, options) for _, given, options in cases]
    source.mkdir()
    for seed, (data, _, _) in zip(seeds, cases, strict=True):
        (source / f"{seed}.dcm").write_bytes(data)
    status, printed = transcode(source, destination)
    for place, (seed, (data, _, _)) in enumerate(zip(seeds, cases, strict=True)):
        if not (output := destination / f"{seed}.dcm").exists():
            assert status == 1 and output.name in printed, "a file is left out in silence"
            outcomes[place] += "; not converted"
        elif (converted := output.read_bytes()) == data:
            outcomes[place] += "; copied"
        else:
            outcomes[place] += f"; converted, and equal to {compare(data, converted)}"
    return outcomes


def _read(given, options):
    try:
        volume = image.read_dicom(given, limits=LIMITS, **options)
    except image.DecodeError as error:
        return error.kind
    assert volume.ndim in (3, 4) and len(volume) == len(volume.sources), "the volume has a wrong shape"
    return "pixels"


def compare(before, after):
    """Fails unless pydicom reads a converted file as its source. Gives which reader read the source."""
    new = pydicom.dcmread(io.BytesIO(after))
    assert new.file_meta.TransferSyntaxUID in (uid.HTJ2K, uid.HTJ2KLossless), "the output is not HTJ2K"
    old, got = pydicom.dcmread(io.BytesIO(before), force=True), _pixels(new)
    compare_elements(old, new, _DESCRIBE_THE_CODING)
    try:
        expected, reader = _pixels(old), "pydicom's reading"
    except Exception:  # pydicom refuses some files that have all their samples.
        expected = None
    if expected is None or expected.shape != got.shape or not np.array_equal(expected, got):
        # Where a header disagrees with its frames, pydicom's reading of the source may be the wrong one.
        assert expected is None or old.file_meta.TransferSyntaxUID.is_compressed, "the samples differ"
        expected, reader = _our_pixels(before), "our reading"
        got = _our_pixels(after) if new.PhotometricInterpretation.startswith("YBR_FULL") else got
    assert np.array_equal(expected.ravel(), got.ravel()), "the samples differ from ours"
    return reader


def _pixels(dataset):
    is_compressed = dataset.file_meta.TransferSyntaxUID.is_compressed
    return pixel_array(dataset, raw=True, decoding_plugin="pylibjpeg" if is_compressed else "")


def _our_pixels(data):
    volume = image.read_dicom(data, frames="all")
    return volume.numpy()[np.argsort([index for _, index in volume.sources])]


def compare_elements(old, new, but=()):
    """Every element that pydicom can read in the source must have the same value in the output."""
    for tag in list(old.keys()):
        element = None
        with contextlib.suppress(Exception):
            element = old[tag]
        if element is None or element.keyword in but or tag.element == 0:  # Group lengths are retired.
            continue
        if tag.group == 2:  # It strayed from the file meta information, which describes the new file.
            continue
        assert tag in new, f"an element is lost\n{tag}"
        if element.is_empty and new[tag].is_empty:
            continue
        value, other = element.value, new[tag].value
        if element.VR == "SQ":
            assert new[tag].VR == "SQ" and len(value) == len(other), f"a sequence differs\n{tag}"
            for items in zip(value, other, strict=True):
                compare_elements(*items, but if "PixelData" not in but else ())
            continue
        size = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}.get(element.VR)
        if size and value and old.original_encoding[1] is False and new.original_encoding[1]:
            value = np.frombuffer(value, f"u{size}").byteswap().tobytes()
        if isinstance(value, bytes) and isinstance(other, bytes) and len(value) % 2:
            other = other[: len(value)]  # It may have been padded.
        assert value == other or repr(value) == repr(other), (
            f"an element differs\n{tag}: {value!r}, {other!r}"
        )
