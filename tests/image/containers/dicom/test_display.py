"""`read_dicom(display=True)`, and Modality LUTs, against pydicom's functions."""

import numpy as np
import pydicom
import pytest
from image.dicoms import dataset, dicom, item, parsed, saved
from image.peers import htj2k
from pydicom import examples, uid
from pydicom.data import get_palette_files
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_presentation_lut, apply_voi_lut

from inbounds import image

RNG = np.random.default_rng(20)
STORED = RNG.integers(0, 4096, (2, 33, 47)).astype(np.uint16)
STORED[:, 0, :2] = 0, 4095
SIGNED = STORED.astype(np.int16) - 2048
INDICES = RNG.integers(0, 256, (2, 21, 30)).astype(np.uint8)
CT = {"RescaleSlope": 1.5, "RescaleIntercept": -1024}
SYNTAXES = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian
COLORS = "Red", "Green", "Blue"


def shown(data, device="cpu", **options):
    volume = image.read_dicom(data, device, display=True, **options)
    assert volume.dtype == np.float32
    return volume.numpy()


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7, strict=False)
    assert found.shape == np.shape(expected)


def by_pydicom(data):
    """The result of pydicom's functions, with the range that they document mapped to 0 to 1."""
    made = parsed(data)
    values = apply_voi_lut(apply_modality_lut(made.pixel_array, made), made)
    if tables := made.get("VOILUTSequence") or made.get("ModalityLUTSequence"):
        return values / (2 ** tables[0].LUTDescriptor[2] - 1)
    least = -(made.PixelRepresentation << made.BitsStored - 1)
    black, white = apply_modality_lut(np.array([least, least + 2**made.BitsStored - 1]), made)
    return (values - black) / (white - black)


def table(entries, first, bits, vr="OW", order="<"):
    (made,) = item()
    made.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries) % 65536, first, bits])
    data = entries.tolist() if vr == "US" else np.asarray(entries, f"{order}u2").tobytes()
    made.add_new("LUTData", vr, data)
    return [made]


def random_entries(count, bits):
    return np.append(RNG.integers(0, 1 << bits, count - 1), (1 << bits) - 1)


def with_palette(indices, descriptor, data, prefix="", syntax=uid.ExplicitVRLittleEndian):
    made = dataset(indices, syntax, PhotometricInterpretation="PALETTE COLOR")
    for color, each in zip((*COLORS, "Alpha"), data, strict=False):
        vr = "SS" if descriptor[1] < 0 else "US"
        made.add_new(f"{color}PaletteColorLookupTableDescriptor", vr, list(descriptor))
        made.add_new(f"{prefix}{color}PaletteColorLookupTableData", "OW", bytes(each))
    return saved(made)


@pytest.mark.parametrize("function", [None, "LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize(
    ("frames", "attributes"),
    [
        (STORED, {"WindowCenter": 2000, "WindowWidth": 1500}),
        (STORED, {"WindowCenter": [40.5, 300], "WindowWidth": [400, 2000], **CT}),
        (STORED, {"WindowCenter": 0, "WindowWidth": 900, "RescaleSlope": -0.5, "RescaleIntercept": 700}),
        (SIGNED, {"WindowCenter": -600, "WindowWidth": 1500}),
        (STORED % 8, {"WindowCenter": 3.5, "WindowWidth": 1}),
    ],
)
def test_windows(device, frames, attributes, function):
    data = dicom(frames, bits=12, **attributes, **({"VOILUTFunction": function} if function else {}))
    close(shown(data, device), by_pydicom(data))


def test_each_slice_has_its_own_window_and_is_sorted(device):
    files = [
        dicom(STORED[:1], bits=12, InstanceNumber=n, WindowCenter=100 * n, WindowWidth=900 + n, **CT)
        for n in (1, 2, 3)
    ]
    expected = np.stack([by_pydicom(each) for each in files])
    close(shown(files[::-1], device), expected)
    close(shown(files, device, frames=[2, 0], rescale=True), expected[[2, 0]])


def test_functional_groups(device):
    voi = table(random_entries(4096, 12), 0, 12)
    own = [
        {"WindowCenter": 500, "WindowWidth": 800, "VOILUTFunction": "SIGMOID"},
        {"VOILUTSequence": voi},
        {"WindowCenter": 2000, "WindowWidth": 3000},
    ]
    frames, slope = STORED[[0, 1, 0]], {"RescaleSlope": 1, "RescaleIntercept": 7}
    data = dicom(
        frames,
        bits=12,
        SharedFunctionalGroupsSequence=item(PixelValueTransformationSequence=item(**slope)),
        PerFrameFunctionalGroupsSequence=[item(FrameVOILUTSequence=item(**each))[0] for each in own],
    )
    with pytest.warns(UserWarning, match="float input"):
        expected = [
            by_pydicom(dicom(a[None], bits=12, **slope, **b)) for a, b in zip(frames, own, strict=True)
        ]
    close(shown(data, device), expected)
    close(shown(data, device, frames=[1]), expected[1:2])
    shared = dicom(frames, bits=12, SharedFunctionalGroupsSequence=item(FrameVOILUTSequence=item(**own[1])))
    close(shown(shared, device), by_pydicom(dicom(frames, bits=12, **own[1])))


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(("frames", "first", "vr"), [(STORED, 100, "OW"), (SIGNED, -1500, "US")])
def test_modality_and_voi_luts(device, syntax, frames, first, vr):
    order, window = "><"[syntax.is_little_endian], {"WindowCenter": 30000, "WindowWidth": 40000}
    modality = {"ModalityLUTSequence": table(random_entries(3000, 16), first, 16, vr, order)}
    voi = {"VOILUTSequence": table(random_entries(2500, 12), first, 12, vr, order)}
    whole = {"VOILUTSequence": table(random_entries(65536, 16), 0, 16, "OW", order)}
    for attributes in (modality | window, voi, voi | window, modality | whole):
        data = dicom(frames, syntax, bits=12, **attributes)
        close(shown(data, device), by_pydicom(data))
    made = parsed(data := dicom(frames, syntax, bits=12, **modality, **CT))
    volume = image.read_dicom(data, device, rescale=True)
    assert volume.dtype == np.float32
    assert np.array_equal(volume.numpy(), apply_modality_lut(frames, made))


def test_a_series_in_which_only_some_slices_have_a_modality_lut(device):
    modality = table(entries := random_entries(4096, 16), 0, 16)
    files = [
        dicom(STORED[:1], bits=12, InstanceNumber=1, **CT),
        dicom(STORED[1:], bits=12, InstanceNumber=2, ModalityLUTSequence=modality),
    ]
    found = image.read_dicom(files, device, rescale=True).numpy()
    assert np.array_equal(found, [STORED[0] * 1.5 - 1024, entries[STORED[1]]])


def test_a_voi_lut_in_hounsfield_units_with_an_implicit_vr():
    entries, slope = random_entries(2000, 12), {"RescaleSlope": 1, "RescaleIntercept": -1024}
    data = dicom(STORED, uid.ImplicitVRLittleEndian, 12, VOILUTSequence=table(entries, -1000, 12), **slope)
    close(shown(data), entries[np.clip(STORED.astype(int) - 24, 0, 1999)] / 4095)


@pytest.mark.parametrize(("declared", "used"), [(16, 12), (12, 16), (8, 8)])
def test_entries_that_belie_their_descriptor_still_reach_white(declared, used):
    entries = random_entries(4096, used)
    close(
        shown(dicom(STORED, bits=12, VOILUTSequence=table(entries, 0, declared))),
        entries[STORED] / entries[-1],
    )


def test_entries_of_a_byte_each():
    entries = random_entries(256, 8).astype(np.uint8)
    (voi := table(entries, 0, 8))[0].LUTData = entries.tobytes()
    close(shown(dicom(INDICES, VOILUTSequence=voi)), entries[INDICES] / 255)


@pytest.mark.parametrize(
    ("label", "shape", "inverts"),
    [
        ("MONOCHROME1", None, True),
        ("MONOCHROME1", "INVERSE", True),
        ("MONOCHROME1", "IDENTITY", False),
        ("MONOCHROME2", "INVERSE", True),
        ("MONOCHROME2", "IDENTITY", False),
    ],
)
def test_inversion_happens_once(device, label, shape, inverts):
    window = {"WindowCenter": 2000, "WindowWidth": 1500, "PhotometricInterpretation": label}
    data = dicom(STORED, bits=12, **window, **({"PresentationLUTShape": shape} if shape else {}))
    volume, plain = image.read_dicom(data, device, display=True), by_pydicom(data)
    assert volume.photometric_interpretation == "MONOCHROME2"
    close(volume.numpy(), 1 - plain if inverts else plain)
    if shape:
        close(volume.numpy(), apply_presentation_lut(plain, parsed(data)))


def test_a_presentation_lut():
    window = {"WindowCenter": 2048, "WindowWidth": 4096, "VOILUTFunction": "LINEAR_EXACT"}
    frames = np.minimum(STORED, 4000) // 8 * 8 + 4  # No value is near the edge between two entries.
    frames[:, 0, :2] = 0, 4096
    data = dicom(frames, **window, PresentationLUTSequence=table(random_entries(257, 12), 0, 12))
    close(shown(data), apply_presentation_lut(by_pydicom(data), parsed(data)) / 4095)


def test_without_a_window_the_volume_fills_the_range(device):
    frames = STORED // np.array([4, 8], np.uint16)[:, None, None] + 50
    expected = (frames - 50) / 1023
    for attributes in ({}, CT, {"WindowCenter": 0, "WindowWidth": 0}, {"WindowCenter": 40}):
        close(shown(dicom(frames, **attributes), device), expected)
    close(shown(dicom(frames, RescaleSlope=-2, RescaleIntercept=0), device), 1 - expected)
    close(shown(dicom(frames * 0 + 9), device), 0 * expected)
    close(shown(dicom(INDICES // 4), device), INDICES // 4 / 255)


def test_padding_is_left_out_of_the_range(device):
    frames = SIGNED // 4
    frames[:, 5:8] = np.array([-3000, -2990, -2980])[:, None]
    made = dataset(frames)
    made.add_new("PixelPaddingValue", "SS", -2980)
    made.add_new("PixelPaddingRangeLimit", "SS", -3000)
    close(shown(saved(made), device), np.maximum(frames + 512, 0) / 1023)


def test_floats(device):
    frames = STORED.astype(np.float32) / 8
    frames[0, 3, :3] = np.nan, np.inf, -np.inf
    made = dataset(frames.view(np.uint32))
    made.FloatPixelData = made.PixelData
    del made.PixelData, made.BitsStored, made.HighBit, made.PixelRepresentation
    close(shown(saved(made), device), np.nan_to_num(frames.astype(float) * 8 / 4095).clip(0, 1))


def test_a_narrow_linear_window_is_exact():
    window = {"WindowCenter": 0.2, "WindowWidth": 0.3, "RescaleSlope": 0.0001, "RescaleIntercept": 0}
    close(shown(dicom(STORED, **window)), by_pydicom(dicom(STORED, **window, VOILUTFunction="LINEAR_EXACT")))


def test_colour_is_only_scaled(device):
    ignored = {"WindowCenter": 10, "WindowWidth": 20, "PresentationLUTShape": "INVERSE", **CT}
    data = dicom(
        np.stack([INDICES, INDICES // 2, INDICES // 3], 3), PhotometricInterpretation="YBR_FULL", **ignored
    )
    volume = image.read_dicom(data, device, display=True)
    assert volume.photometric_interpretation == "RGB"
    close(volume.numpy(), image.read_dicom(data).numpy() / 255)


@pytest.mark.parametrize(
    ("indices", "descriptor", "dtype", "channels"),
    [
        (INDICES, (256, 0, 8), "u1", 3),
        (INDICES, (200, 20, 16), "u2", 3),
        (SIGNED, (3000, -1000, 16), "u2", 3),
        (STORED * 16, (0, 0, 16), "u2", 4),
    ],
)
def test_palettes(device, indices, descriptor, dtype, channels):
    white = np.iinfo(dtype).max
    entries = RNG.integers(0, white + 1, (channels, descriptor[0] or 65536)).astype(dtype)
    made = parsed(data := with_palette(indices, descriptor, [each.tobytes() for each in entries]))
    volume = image.read_dicom(data, device, display=True)
    assert volume.photometric_interpretation == "RGB"
    close(volume.numpy(), apply_color_lut(indices, made) / white)
    assert np.array_equal(image.decode(data, device, frame=1).numpy(), apply_color_lut(indices[1], made))


def test_a_palette_of_8_bits_in_words_and_one_in_big_endian():
    entries = RNG.integers(0, 256, (3, 256))
    expected = entries.T[INDICES] / 255
    close(
        shown(with_palette(INDICES, (256, 0, 16), [each.astype("<u2").tobytes() for each in entries])),
        expected,
    )
    words = [(each * 257).astype(">u2").tobytes() for each in entries]
    close(shown(with_palette(INDICES, (256, 0, 16), words, syntax=uid.ExplicitVRBigEndian)), expected)


def test_segmented_palettes():
    def segments(offset):
        return [0, 3, 0, 900, 65535, 1, 100, 333, 1, 27, 40000, 2, 2, offset, 0]

    def as_file(offset):
        return with_palette(
            INDICES, (257, 0, 16), [np.array(segments(offset), "<u2").tobytes()] * 3, "Segmented"
        )

    expected = apply_color_lut(INDICES, parsed(as_file(5))) / 65535
    close(shown(as_file(5)), expected)
    close(shown(as_file(10)), expected)  # The standard counts the offset in bytes.
    for name in ("spring.dcm", "summer.dcm", "fall.dcm", "winter.dcm"):
        known = pydicom.dcmread(get_palette_files(name)[0])
        data = [known[f"Segmented{color}PaletteColorLookupTableData"].value for color in COLORS]
        close(
            shown(with_palette(INDICES, (256, 0, 8), data, "Segmented")),
            apply_color_lut(INDICES, known) / 255,
        )


def test_real_files(device):
    made = examples.palette_color
    close(
        shown(examples.get_path("palette_color"), device),
        apply_color_lut(made.pixel_array, made)[None] / 65535,
    )
    for name in ("mr", "overlay"):
        data = examples.get_path(name).read_bytes()
        close(shown(data, device)[0], by_pydicom(data))
        close(shown(parsed(data), device)[0], by_pydicom(data))


def segmented(*words):
    return with_palette(INDICES, (256, 0, 16), [np.array(words, "<u2").tobytes()] * 3, "Segmented")


def short_table():
    (voi := table(np.arange(100), 0, 16))[0].LUTDescriptor = [4096, 0, 16]
    return dicom(STORED, VOILUTSequence=voi)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: dicom(STORED, WindowCenter=1, WindowWidth=9, VOILUTFunction="CUBIC"), "VOILUTFunction"),
        (lambda: dicom(STORED, PresentationLUTShape="LIN OD"), "PresentationLUTShape"),
        (
            lambda: dicom(STORED, ModalityLUTSequence=item(ModalityLUTType="HU")),
            "Modality LUT has no descriptor",
        ),
        (short_table, "VOI LUT has 100 of its 4,096 entries"),
        (lambda: dicom(INDICES, PhotometricInterpretation="PALETTE COLOR"), "palette has no descriptor"),
        (lambda: with_palette(INDICES, (256, 0, 8), [bytes(256)] * 2), "blue palette has 0 of its 256"),
        (lambda: segmented(0, 2, 1, 2), "red palette has 2 of its 256"),
        (lambda: segmented(0, 1, 5, 7, 1, 1), "invalid segment at its byte 6"),
        (lambda: segmented(1, 256, 9), "invalid order"),
        (lambda: segmented(0, 1, 5, 2, 2, 0, 0), "invalid order"),
    ],
)
def test_what_cannot_be_shown_is_named(tmp_path, make, cause):
    (path := tmp_path / "a.dcm").write_bytes(make())
    with pytest.raises(image.DecodeError, match=cause) as caught:
        image.read_dicom(path, display=True)
    assert caught.value.filename == str(path)
    assert len(image.read_dicom(path)) == 2


def test_a_lost_frame_does_not_widen_the_range():
    frames = STORED + 1000
    data = dicom(frames, uid.HTJ2KLossless, streams=[htj2k(frames[0]), htj2k(frames[1])[:20]])
    close(shown(data, partial=True), [STORED[0] / 4095, 0 * STORED[1]])


def test_the_limit_counts_the_floats_and_the_colours():
    data = with_palette(INDICES, (256, 0, 8), [bytes(256)] * 3)
    assert shown(data, limits=image.Limits(decoded_bytes=12 * INDICES.size)).nbytes == 12 * INDICES.size
    with pytest.raises(image.DecodeError, match="too large"):
        shown(data, limits=image.Limits(decoded_bytes=12 * INDICES.size - 1))
