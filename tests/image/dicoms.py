"""Makes DICOM files with pydicom, whose frames other libraries have coded."""

import io

import imagecodecs
import numpy as np
import pydicom
from image import jpegls, jpegs, peers
from pydicom import encaps, uid
from pydicom.pixels import pixel_array
from pydicom.pixels.encoders.native import _encode_segment

SERIES = "2.25.1"

CODERS = {
    uid.JPEGBaseline8Bit: lambda pixels, bits: jpegs.pillow(pixels, quality=95, subsampling=0),
    uid.JPEGLosslessSV1: lambda pixels, bits: bytes(
        imagecodecs.jpeg8_encode(words(pixels, bits), lossless=True, predictor=1, bitspersample=bits)
    ),
    uid.JPEGLSLossless: lambda pixels, bits: jpegls.charls(words(pixels, bits), bits),
    uid.JPEGLSNearLossless: lambda pixels, bits: jpegls.charls(words(pixels, bits), bits, near=2),
    uid.RLELossless: lambda pixels, bits: rle(pixels),
    uid.JPEG2000Lossless: lambda pixels, bits: peers.part1(pixels, bitspersample=bits),
    uid.JPEG2000: lambda pixels, bits: peers.part1(pixels, reversible=False, level=45, bitspersample=bits),
    uid.HTJ2KLossless: lambda pixels, bits: peers.htj2k(pixels),
}


def words(pixels, bits):
    """In two's complement of so many bits, as a coder without a sign takes them."""
    return pixels.view(f"u{pixels.itemsize}") & (1 << bits) - 1


def rle(pixels):
    """A frame from pydicom's encoder, which has a segment for each byte of a pixel."""
    planes = np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder(">")).view(np.uint8).transpose(2, 0, 1)
    segments = [bytes(_encode_segment(plane.tobytes(), plane.shape[1])) for plane in planes]
    starts = np.cumsum([64, *map(len, segments)])[:-1]
    return np.array([len(starts), *starts], "<u4").tobytes().ljust(64, b"\0") + b"".join(segments)


def dataset(frames, syntax=uid.ExplicitVRLittleEndian, bits=None, streams=None, **attributes):
    """`frames` has the shape (frames, H, W[, C]). `streams` stand in for what `syntax` would make of them."""
    frames = np.asarray(frames)
    bits = bits or 8 * frames.itemsize
    made = pydicom.Dataset()
    made.file_meta = pydicom.FileMetaDataset()
    made.file_meta.TransferSyntaxUID = syntax
    made.SOPClassUID, made.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid(None)
    made.SeriesInstanceUID, made.PatientName = SERIES, "Doe^Jane"
    made.NumberOfFrames, made.Rows, made.Columns = frames.shape[:3]
    made.BitsAllocated, made.BitsStored, made.HighBit = 8 * frames.itemsize, bits, bits - 1
    made.PixelRepresentation = int(frames.dtype.kind == "i")
    made.SamplesPerPixel, made.PhotometricInterpretation = (
        (3, "RGB") if frames.ndim > 3 else (1, "MONOCHROME2")
    )
    if frames.ndim > 3:
        made.PlanarConfiguration = 0
    if syntax.is_compressed:
        made.PixelData = encaps.encapsulate(streams or [CODERS[syntax](frame, bits) for frame in frames])
        made["PixelData"].VR, made["PixelData"].is_undefined_length = "OB", True
    else:
        stored = np.moveaxis(frames, 3, 1) if attributes.get("PlanarConfiguration") else frames
        made.PixelData = stored.astype(frames.dtype.newbyteorder("><"[syntax.is_little_endian])).tobytes()
        made["PixelData"].VR = "OB" if frames.itemsize == 1 else "OW"
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def item(**attributes):
    """A sequence of one item."""
    made = pydicom.Dataset()
    made.update(attributes)
    return [made]


def saved(made):
    file = io.BytesIO()
    pydicom.dcmwrite(file, made, enforce_file_format=True)
    return file.getvalue()


def dicom(*arguments, **attributes):
    return saved(dataset(*arguments, **attributes))


def parsed(data):
    return pydicom.dcmread(io.BytesIO(data))


def through(plugin, data, **options):
    """What pydicom gives with one plug-in, always with an axis for the frames."""
    made = parsed(data)
    is_compressed = made.file_meta.TransferSyntaxUID.is_compressed
    pixels = pixel_array(made, decoding_plugin=plugin if is_compressed else "", **options)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return pixels if int(made.get("NumberOfFrames") or 1) > 1 else pixels[None]


def mutations(data, count, seed):
    """Copies with a few bytes of the elements before the frames changed."""
    rng = np.random.default_rng(seed)
    end = max(map(data.rfind, (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10"))) + 40
    for _ in range(count):
        changed = np.frombuffer(data, np.uint8).copy()
        places = rng.integers(132, end, rng.integers(1, 4))
        changed[places] = rng.choice([0, 1, 2, 16, 48, 92, 255, rng.integers(256)], len(places))
        yield changed.tobytes()
