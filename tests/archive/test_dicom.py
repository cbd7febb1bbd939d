"""What `inbounds transcode` makes of DICOM files, as pydicom and pylibjpeg read it."""

import itertools
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom")

from cli.trees import contents, plant  # noqa: E402
from image import peers  # noqa: E402
from image.arithmetic_jpegs import ArithmeticWriter  # noqa: E402
from image.dicoms import CODERS, dataset, dicom, item, mutations, parsed, saved, through, words  # noqa: E402
from image.samples import assert_close, picture  # noqa: E402
from pydicom import encaps, uid  # noqa: E402
from pydicom.fileset import FileSet  # noqa: E402

import inbounds as ib  # noqa: E402
from inbounds import archive  # noqa: E402
from inbounds.archive.dicom import conversion, rewriting  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

GREY = np.stack([picture(seed, (40, 36), 12, signed=True) for seed in range(3)])
COLOUR = np.stack([picture(seed, (40, 36, 3)) for seed in range(2)])
LOSSLESS = [*uid.UncompressedTransferSyntaxes, uid.JPEGLosslessSV1, uid.JPEG2000Lossless]
HISTORY = {
    "LossyImageCompression": "01",
    "LossyImageCompressionRatio": ["10.50", "3"],
    "LossyImageCompressionMethod": ["ISO_10918_1", "ISO_15444_1"],
}
NAME = b"\x10\0\x10\0PN\x08\0Doe^Jane"
SYNTAX = b"\2\0\x10\0UI\x14\x001.2.840.10008.1.2.1\0"
EXIF = b"\xff\xe1\0\x0cExif\0\0II*\0"
ENCODING = {"PixelData", "PhotometricInterpretation", "PlanarConfiguration"}


@pytest.fixture
def convert(cli):
    """Gives the output of a verified run on one file, and what was listed."""

    def run(data, device="cpu"):
        Path("in").mkdir(exist_ok=True)
        Path("in/IM1").write_bytes(data)
        result = cli("transcode", "in", "out", "--force", "--verify", "--device", device)
        assert result.status == 0, result.err
        return Path("out/IM1").read_bytes(), result.out.splitlines()[:-1]

    return run


def frames_in(made):
    return list(encaps.generate_frames(made.PixelData, number_of_frames=made.get("NumberOfFrames", 1)))


def deflated_with_a_long_tail():
    made = dataset(GREY[:1], uid.DeflatedExplicitVRLittleEndian, 12)
    made.private_block(0x7FE1, "A MAKER", create=True).add_new(0x01, "OB", b"long" * 9000)
    return saved(made)


def with_overlay_in_the_sign():
    made = dataset(GREY, bits=15)
    made.add_new(0x60000100, "US", 16)
    made.add_new(0x60000102, "US", 15)
    return saved(made)


def with_hierarchical_icon():
    stream = CODERS[uid.JPEGLosslessSV1](COLOUR[0], 8).replace(b"\xff\xc3", b"\xff\xc7", 1)
    icon = dataset(COLOUR[:1], uid.JPEGLosslessSV1, streams=[stream])[0x00280000:]
    return dicom(GREY, uid.JPEGLosslessSV1, 12, IconImageSequence=[icon])


def with_lookup_table(start, entries=4096, frames=None, **attributes):
    (table,) = item()
    table.add_new("LUTDescriptor", "US", [entries, start & 0xFFFF, 16])
    table.add_new("LUTData", "OW", np.arange(entries, dtype="<u2").tobytes())
    frames = words(GREY, 12) if frames is None else frames
    return dicom(frames, uid.ImplicitVRLittleEndian, 12, VOILUTSequence=[table], **attributes)


def with_deep_component(frames, depth=12, **attributes):
    """A file of 8 bits whose codestreams give their first component more. Its Ssiz field is at byte 42."""
    streams = [CODERS[uid.JPEG2000Lossless](np.ascontiguousarray(frame), 8) for frame in frames]
    deeper = [each[:42] + bytes([depth - 1]) + each[43:] for each in streams]
    return dicom(frames, uid.JPEG2000Lossless, 8, deeper, **attributes)


def with_frames_edited(syntax, edit):
    return dicom(GREY, syntax, 12, [edit(CODERS[syntax](frame, 12)) for frame in GREY])


def with_ljif(colours):
    segment = b"\xff\xe0\0\x0fLJIF\0\1" + bytes(6) + bytes([colours])
    return with_frames_edited(uid.JPEGLosslessSV1, lambda frame: frame[:2] + segment + frame[2:])


def kept(made):
    return {each.tag: each.value for each in made if each.keyword not in ENCODING and each.tag.element}


def check(source, output, syntax, tolerance=0):
    """It is valid, with the same pixels and elements."""
    old, new = parsed(source), parsed(output)
    assert (new.file_meta.TransferSyntaxUID, new.original_encoding) == (syntax, (False, True))
    assert new.file_meta.MediaStorageSOPInstanceUID == old.file_meta.MediaStorageSOPInstanceUID
    assert kept(new) == kept(old)
    assert new.get("PlanarConfiguration") == (0 if new.SamplesPerPixel > 1 else None)

    table, *fragments = encaps.generate_fragments(new.PixelData)
    assert len(fragments) == int(new.get("NumberOfFrames", 1))
    assert list(np.frombuffer(table, "<u4")) == [0, *np.cumsum([8 + len(each) for each in fragments[:-1]])]
    for fragment in fragments:
        found = ib.image.info(fragment)
        assert (found.format, found.container, len(fragment) % 2) == ("htj2k", None, 0)
        assert found.reversible or syntax == uid.HTJ2K
        assert found.colour_transform == (new.PhotometricInterpretation in ("YBR_RCT", "YBR_ICT"))
    assert_close(through("pylibjpeg", output), through("pylibjpeg", source), tolerance)
    return new


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_lossless_sources_become_201(convert, device, syntax):
    for frames, bits, label in ((GREY, 12, "MONOCHROME2"), (COLOUR, 8, "YBR_RCT")):
        source = dicom(frames, syntax, bits, **HISTORY)
        output, listed = convert(source, device)
        new = check(source, output, uid.HTJ2KLossless)
        assert (new.PhotometricInterpretation, listed) == (label, [])
        assert_close(np.stack([peers.openjph(frame) for frame in frames_in(new)]), frames)


def test_lossy_part_1_becomes_203_and_loses_no_more(convert, device):
    for frames, bits, label in ((GREY, 12, "MONOCHROME2"), (COLOUR, 8, "YBR_ICT")):
        source = dicom(frames, uid.JPEG2000, bits, **HISTORY)
        output, _ = convert(source, device)
        assert check(source, output, uid.HTJ2K, 1).PhotometricInterpretation == label
        assert_close(ib.image.read_dicom(output).pixels, ib.image.read_dicom(source).pixels)


def test_arithmetic_jpeg_is_converted_only_if_it_is_lossless(convert):
    for ending, predictor in (58, 1), (52, 0):
        stream = ArithmeticWriter((20, 30), [(1, 1)], 12, predictor).file()
        pixels = ib.image.decode(stream)[None]
        source = dicom(pixels, uid.UID(f"1.2.840.10008.1.2.4.{ending}"), 12, [stream])
        output, _ = convert(source)
        assert (output == source) == (not predictor)
        assert_close(ib.image.read_dicom(output).pixels, pixels)


def test_the_corpus(cli, corpus):
    result = cli("transcode", str(corpus / "dicom"), "out", "--verify", "--device", "cpu")
    assert result.status == 0 and result.out.endswith("; 7 copied\n")
    for path in (corpus / "dicom").iterdir():
        source, output = path.read_bytes(), Path("out", path.name).read_bytes()
        syntax = parsed(source).file_meta.TransferSyntaxUID
        if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.HTJ2KLossless):
            assert output == source and f"copied: {path}: " in result.out
        else:
            check(source, output, *((uid.HTJ2K, 1) if syntax == uid.JPEG2000 else (uid.HTJ2KLossless, 0)))


@pytest.mark.parametrize(
    ("attributes", "label"),
    [
        ({"PlanarConfiguration": 1}, "YBR_RCT"),
        ({"PhotometricInterpretation": "YBR_FULL"}, "YBR_FULL"),
        ({"PhotometricInterpretation": "YBR_FULL_422", "PixelData": COLOUR[..., :2].tobytes()}, "YBR_FULL"),
    ],
)
def test_planes_and_ycbcr(convert, attributes, label):
    source = dicom(COLOUR, **attributes)
    assert check(source, convert(source)[0], uid.HTJ2KLossless).PhotometricInterpretation == label


def test_frames_in_jp2_files_and_in_fragments_become_one_codestream_each(convert):
    made = dataset(GREY, uid.JPEG2000Lossless, 12)
    files = [ib.image.encode(frame, "j2k", bits=12, container="file") for frame in GREY]
    made.PixelData = encaps.encapsulate(files, fragments_per_frame=2)
    check(saved(made), convert(saved(made))[0], uid.HTJ2KLossless)


def test_a_codestream_is_made_to_agree_with_its_header(convert):
    streams = [CODERS[uid.JPEG2000Lossless](words(frame, 16), 16) for frame in GREY]
    output, _ = convert(dicom(GREY, uid.JPEG2000Lossless, 12, streams))
    assert {(each.bits, each.signed) for each in map(ib.image.info, frames_in(parsed(output)))} == {
        (12, True)
    }
    assert_close(through("pylibjpeg", output), GREY)


@pytest.mark.parametrize("is_vast", [False, True])
def test_extended_offset_tables(convert, monkeypatch, is_vast):
    made = dataset(GREY, uid.JPEG2000Lossless, 12, EncapsulatedPixelDataValueTotalLength=1)
    if is_vast:
        monkeypatch.setattr(rewriting, "MAX_BASIC_OFFSET", 100)
    else:
        tables = encaps.encapsulate_extended(frames_in(made))
        made.PixelData, made.ExtendedOffsetTable, made.ExtendedOffsetTableLengths = tables
    output, _ = convert(saved(made))
    new = parsed(output)
    expected = encaps.encapsulate_extended(frames_in(new))
    assert (new.PixelData, new.ExtendedOffsetTable, new.ExtendedOffsetTableLengths) == expected
    assert new.EncapsulatedPixelDataValueTotalLength == sum(map(len, frames_in(new)))
    assert_close(through("pylibjpeg", output), GREY)


@pytest.mark.parametrize("syntax", uid.UncompressedTransferSyntaxes, ids=lambda syntax: syntax.keyword)
def test_all_else_is_kept(convert, syntax):
    made = dataset(GREY, syntax, 12, SpecificCharacterSet="ISO_IR 192", PatientName="Müller^山田")
    made.SliceThickness, made.DiffusionBValue, made.FrameIncrementPointer = "1.5000", 0.1, 0x00181063
    made.SourceImageSequence = item(
        ReferencedSOPInstanceUID="2.25.7", ConceptNameCodeSequence=item(CodeValue="1")
    )
    made.add_new("PixelPaddingValue", "SS", -2000)
    made.private_block(0x0029, "A MAKER", create=True).add_new(0x10, "OB", b"\1\2\3\4")
    made.private_block(0x7FE1, "A MAKER", create=True).add_new(0x01, "OB", b"after the pixels")
    made.file_meta.SourceApplicationEntityTitle, made.preamble = "SCANNER", b"x" * 128
    new = check(saved(made), convert(saved(made))[0], uid.HTJ2KLossless)
    assert (str(new.SliceThickness), new.PixelPaddingValue) == ("1.5000", -2000)
    assert (new.file_meta.SourceApplicationEntityTitle, new.preamble) == ("SCANNER", b"x" * 128)


def test_invalid_values_keep_their_bytes(convert):
    made = dataset(
        GREY, uid.ImplicitVRLittleEndian, 12, SpecificCharacterSet="ISO_IR 192", PatientWeight="77.5"
    )
    output, _ = convert(saved(made).replace(b"77.5", b"77,5").replace(b"Doe^Jane", b"Do\xe9^Jane"))
    assert b"DS\4\x0077,5" in output and b"PN\x08\0Do\xe9^Jane" in output


def test_a_compressed_icon_is_not_left_in_the_old_syntax(convert):
    icon = dataset(COLOUR[:1], uid.JPEG2000Lossless)[0x00280000:]
    output, _ = convert(dicom(GREY, uid.JPEG2000Lossless, 12, IconImageSequence=[icon]))
    (new,) = parsed(output).IconImageSequence
    assert (new.PixelData, new.PhotometricInterpretation) == (COLOUR[0].tobytes(), "RGB")


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: dicom(COLOUR, uid.JPEGBaseline8Bit), "lossy JPEG in DICOM, which would only grow"),
        (lambda: dicom(COLOUR, uid.HTJ2KLossless), "already HTJ2K"),
        (lambda: dicom(GREY, uid.MPEG2MPML, streams=[b"ab"] * 3), "MPEG2"),
        (lambda: dicom(GREY.astype(np.int32)), "32 bits stored"),
        (lambda: dicom(words(GREY, 12) | 0x8000, bits=12), "such as an overlay"),
        (lambda: dicom(GREY << 4, bits=12, HighBit=15), "HighBit 15"),
        (lambda: dicom(GREY, NumberOfFrames=2), "bytes after its last frame would be lost"),
        (lambda: dicom(GREY, DigitalSignaturesSequence=item(MACIDNumber=1)), "digital signature"),
        (lambda: dicom(GREY).replace(NAME, NAME + NAME.replace(b"Doe", b"Roe")), "two elements (0010,0010)"),
        (lambda: dicom(GREY).replace(NAME, NAME + SYNTAX), "(0002,0010) has no place in a data set"),
        (lambda: dicom(np.abs(GREY) | np.int16(-0x8000), bits=15), "such as an overlay"),
        (lambda: with_overlay_in_the_sign(), "hold an overlay"),
        (lambda: with_hierarchical_icon(), "hierarchical JPEG"),
        (lambda: with_lookup_table(-1024, RescaleIntercept=-1024, RescaleSlope=1), "its lookup table"),
        (lambda: with_lookup_table(0, 40000, GREY), "its lookup table"),
        (lambda: dicom(COLOUR, uid.JPEG2000Lossless, PhotometricInterpretation="YBR_FULL"), "its colours"),
        (
            lambda: with_frames_edited(uid.JPEG2000Lossless, lambda frame: frame + b"Caption"),
            "end of frame 0",
        ),
        (lambda: with_frames_edited(uid.JPEGLosslessSV1, lambda f: f[:2] + EXIF + f[2:]), "Exif data inside"),
        (lambda: with_ljif(2), "the APP0 segment of 13 bytes inside frame 0"),
        (lambda: dicom(COLOUR, SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage), "only --slides"),
        (lambda: dicom(GREY).replace(b"\x28\0\x08\0IS", b"\x28\0\x08\0DS"), "pydicom could not decode"),
        (lambda: dicom(GREY, PixelRepresentation=None), "pydicom could not decode it"),
        (lambda: dicom(GREY, uid.JPEG2000Lossless, 12, NumberOfFrames=2), "NumberOfFrames is 2"),
        (lambda: dicom(COLOUR, PlanarConfiguration=2), "no valid PlanarConfiguration"),
        (lambda: dicom(COLOUR, SamplesPerPixel=1, BitsAllocated=24), "BitsAllocated 24"),
        (lambda: with_deep_component(COLOUR[..., 0]), "do not fit BitsAllocated"),
        (lambda: with_deep_component(COLOUR), "differ in depth or sign"),
        (lambda: with_deep_component(COLOUR[..., 0], 32, BitsAllocated=32), "32 bits, and OpenJPEG"),
    ],
)
def test_what_would_grow_or_lose_something_is_copied_and_listed(convert, make, why):
    output, (line,) = convert(source := make())
    assert output == source
    assert line.startswith("copied: in/IM1: ") and why in line


@pytest.mark.parametrize("entries", [1, 4096, 40000])
def test_a_lookup_table_whose_sign_is_plain_is_converted(convert, entries):
    for source in (
        with_lookup_table(100, entries, RescaleIntercept=-1024, RescaleSlope=1),
        with_lookup_table(-1024, min(entries, 4096), GREY, RescaleIntercept=-1024, RescaleSlope=1),
        with_lookup_table(40000, entries),
    ):
        check(source, convert(source)[0], uid.HTJ2KLossless)


def test_comments_in_frames_are_kept(convert):
    source = with_frames_edited(uid.JPEGLosslessSV1, lambda f: f[:2] + b"\xff\xfe\0\x09Caption" + f[2:])
    new = check(source, convert(source)[0], uid.HTJ2KLossless)
    assert [b"Caption" in frame for frame in frames_in(new)] == [True] * 3


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLosslessSV1], ids=["part 1", "jpeg"])
def test_frames_of_another_depth_or_sign_read_back_equal_in_pydicom(cli, syntax):
    sources = {}
    for signed, depth, stored, frames in itertools.product((0, 1), (12, 16), (10, 12, 16), (0, 1, 2)):
        samples = (GREY[0] >> 2, words(GREY[0] >> 2, stored), words(GREY[0], 12))[frames]
        if samples.max() < 1 << depth:
            stream = CODERS[syntax](samples, depth)
            made = dicom(GREY[:1], syntax, stored, [stream], PixelRepresentation=signed)
            sources[f"{signed} {depth} {stored} {frames}"] = made
    plant("in", sources)
    assert cli("transcode", "in", "out", "--device", "cpu").status == 0
    converted = {name: data for name, data in contents("out").items() if data != sources[name]}
    assert len(converted) > len(sources) // 3
    for name, output in converted.items():
        assert_close(through("pylibjpeg", output), through("pylibjpeg", sources[name]), note=name)


def test_a_slide_is_converted_only_on_request(cli):
    plant("in", {"a": (source := dicom(COLOUR, SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage))})
    assert cli("transcode", "in/a", "named/", "--device", "cpu").out.startswith("copied: in/a: a slide")
    assert cli("transcode", "in", "out", "--slides", "--device", "cpu").status == 0
    check(source, output := contents("out")["a"], uid.HTJ2KLossless)
    again = cli("transcode", "in", "out", "--device", "cpu")
    assert (again.status, contents("out")["a"], contents("named")["a"]) == (0, output, source)
    assert again.out.startswith("already done: in/a: its output is no copy")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [(b"Doe^Jane", b"Roe^Jane", "PatientName"), (b"MONOCHROME2", b"MONOCHROME1", "labelled MONOCHROME1")],
)
def test_verify_finds_an_element_that_the_writer_changed(cli, monkeypatch, old, new, said):
    plant("in", {"a": dicom(GREY, bits=12)})
    splice = rewriting.splice_file
    monkeypatch.setattr(rewriting, "splice_file", lambda *given: [b"".join(splice(*given)).replace(old, new)])
    result = cli("transcode", "in", "out", "--device", "cpu")
    assert (result.status, contents("out")) == (1, {}) and said in result.err


def test_pixel_data_of_another_vr_and_a_damaged_dicomdir_stop_no_other_file(cli):
    files = FileSet()
    study = {"StudyDate": "20200101", "StudyTime": "12", "StudyID": "1", "StudyInstanceUID": "2.25.2"}
    study |= {"PatientID": "1", "Modality": "OT", "SeriesNumber": 1, "InstanceNumber": 1}
    files.add(dataset(GREY, bits=12, **study))
    files.write("in")
    index, good = Path("in/DICOMDIR").read_bytes(), dicom(GREY, bits=12)
    head = good[: good.index(b"\xe0\x7f\x10\0") + 4]
    bad = {"DICOMDIR": index.replace(b"\4\0\0\x15CS", b"\4\0\0\x15US"), "LO": head + b"LO\4\0abcd"}
    bad |= {"SQ": head + b"SQ\0\0\x08\0\0\0\xfe\xff\0\xe0\0\0\0\0", "UL": head + b"UL\4\0\xc0\x21\0\0"}
    at = index.index(b"\4\0\0\x14UL") + 8  # The first record is made its own successor.
    first = parsed(index).OffsetOfTheFirstDirectoryRecordOfTheRootDirectoryEntity
    plant("in", bad | {"LOOP": index[:at] + struct.pack("<I", first) + index[at + 4 :]})
    result = cli("transcode", "in", "out", "--device", "cpu")
    failed = {line.split(": ")[1][3:] for line in result.err.splitlines() if line.startswith("error: ")}
    assert (failed, len(contents("out"))) == (set(bad), 2) and "unexpected" not in result.err


def test_a_dicomdir_follows_its_files(cli):
    shutil.copytree(Path(pydicom.__file__).parent / "data/test_files/dicomdirtests", "in")
    shutil.rmtree("in/TINY_ALPHA")  # Its images have no pixels.
    assert cli("transcode", "in", "out", "--device", "cpu").status == 0
    old, new = FileSet("in/DICOMDIR"), FileSet("out/DICOMDIR")
    assert [each.SOPInstanceUID for each in new] == [each.SOPInstanceUID for each in old] != []
    for each in new:
        assert each.ReferencedTransferSyntaxUIDInFile == uid.HTJ2KLossless
        assert each.load().file_meta.TransferSyntaxUID == uid.HTJ2KLossless
    index = Path("out/DICOMDIR")
    index.write_bytes(index.read_bytes().replace(b"INBOUNDS ", b"ANOTHER  "))
    again = cli("transcode", "in", "out", "--device", "cpu")
    assert (again.status, again.out.count("\n")) == (0, 1)


def test_verify_finds_a_wrong_sample(cli, convert):
    source = dataset(GREY, bits=12)
    convert(saved(source))
    source.PixelData = struct.pack("<h", GREY[0, 0, 0] ^ 1) + source.PixelData[2:]
    Path("in/IM1").write_bytes(saved(source))
    result = cli("transcode", "in", "out", "--verify", "--device", "cpu")
    assert result.status == 1 and "the samples of frame 0 differ" in result.err


def test_verify_finds_stale_elements_and_plain_copies(cli, convert):
    source, command = dataset(GREY, bits=12), ("transcode", "in", "out", "--verify", "--device", "cpu")
    output, _ = convert(saved(source))
    Path("out/IM1").write_bytes(output.replace(b"INBOUNDS ", b"ANOTHER  "))
    assert cli(*command).status == 0
    source.PatientName = "Roe^Mary"
    Path("in/IM1").write_bytes(saved(source))
    assert "the metadata differs" in cli(*command).err
    shutil.copy("in/IM1", "out/IM1")
    assert "it is not HTJ2K" in cli(*command).err


def test_another_patients_file_of_the_same_name_and_date_is_not_taken_for_done(cli):
    for disc in ("one", "two"):
        plant(disc, {"IM1": dicom(GREY, bits=12, SOPInstanceUID="2.25.3", PatientName=disc)})
        os.utime(f"{disc}/IM1", (8, 8))
    statuses = [cli("transcode", disc, "out", "--device", "cpu").status for disc in ("one", "one", "two")]
    assert statuses == [0, 0, 1]


def test_named_files_keep_their_names(cli):
    Path("1.2.3").write_bytes(source := dicom(GREY, bits=12))
    assert "does not match the name" in cli("transcode", "1.2.3", "a.jph").err
    for destination, output in (("out", "out/1.2.3"), ("a.dcm", "a.dcm")):
        result = cli("transcode", "1.2.3", destination, "--device", "cpu")
        assert result.out == "transcoded and verified 1 file on cpu\n"
        check(source, Path(output).read_bytes(), uid.HTJ2KLossless)


def test_damaged_elements_stop_no_other_file(cli):
    Path("in").mkdir()
    extras = {"SourceImageSequence": item(ReferencedSOPInstanceUID="2.25.7")}
    for syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.JPEG2000Lossless):
        for number, data in enumerate(mutations(dicom(GREY[:1], syntax, 12, **extras), 60, seed=2)):
            Path(f"in/{syntax.keyword}{number}").write_bytes(data)
    result = cli("transcode", "in", "out", "--verify", "--device", "cpu")
    failed = {line.split(": ")[1][3:] for line in result.err.splitlines() if line.startswith("error: ")}
    written = {path.name for path in Path("out").iterdir()}
    assert result.status == 1 and failed and written
    assert failed ^ written == {path.name for path in Path("in").iterdir()}


def test_a_deflated_file_that_would_grow_is_copied(cli, convert):
    output, (line,) = convert(source := deflated_with_a_long_tail())
    assert output == source and f"deflated DICOM, which would grow from {len(source):,} to " in line
    assert cli("transcode", "in", "out", "--device", "cpu").out.endswith("; 1 already done\n")


def test_an_element_longer_than_its_deflated_file_is_kept(cli, convert, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            conversion, "_growth", lambda source, output: None
        )  # Version 0.1.0 converted such files.
        output, lines = convert(deflated_with_a_long_tail())
    converted = parsed(output)
    assert not lines and converted.file_meta.TransferSyntaxUID == uid.HTJ2KLossless
    assert converted[0x7FE11001].value == b"long" * 9000
    assert cli("transcode", "in", "out", "--device", "cpu").out.endswith("; 1 already done\n")
    assert contents("out")["IM1"] == output


def test_a_preamble_that_was_cleared_in_the_source_is_not_taken_for_done(cli, convert):
    source = dicom(GREY, bits=12)
    convert(b"Doe^Jane".ljust(128) + source[128:])
    plant("in", {"IM1": source})
    assert "(the preamble differs)" in cli("transcode", "in", "out", "--device", "cpu").err


def test_an_output_that_lacks_its_frames_comments_is_completed_and_never_written(cli, convert, monkeypatch):
    command = "transcode", "in", "out", "--device", "cpu"
    convert(dicom(GREY, uid.JPEGLosslessSV1, 12, SOPInstanceUID="2.25.3"))
    streams = [CODERS[uid.JPEGLosslessSV1](frame, 12) for frame in GREY]
    commented = [each[:2] + b"\xff\xfe\0\x09Caption" + each[2:] for each in streams]
    plant("in", {"IM1": dicom(GREY, uid.JPEGLosslessSV1, 12, commented, SOPInstanceUID="2.25.3")})
    assert "it replaces an earlier output, which lacked" in cli(*command).out
    assert contents("out")["IM1"].count(b"Caption") == 3
    monkeypatch.setattr(conversion, "with_comments", lambda codestream, comments: codestream)
    assert "verification failed for the result: it lacks" in cli(*command, "--force").err


def test_the_header_of_a_pegasus_encoder_prevents_no_conversion(convert):
    check(source := with_ljif(0), convert(source)[0], uid.HTJ2KLossless)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("value", [b"", b"no items"])
def test_an_unknown_element_of_undefined_length_without_items_is_converted(cli, convert, is_nested, value):
    made = dataset(GREY, uid.ImplicitVRLittleEndian, 12, SourceImageSequence=item(CodeValue="1"))
    made["SourceImageSequence"].is_undefined_length = True
    (inner := made.SourceImageSequence[0]).is_undefined_length_sequence_item = True
    (inner if is_nested else made).private_block(0x29, "A MAKER", create=True).add_new(1, "OB", b"HERE")
    delimited = b"\xff" * 4 + value + b"\xfe\xff\xdd\xe0\0\0\0\0"
    output, listed = convert(saved(made).replace(b"\4\0\0\0HERE", delimited))
    new = parsed(output).SourceImageSequence[0] if is_nested else parsed(output)
    assert (new[0x00291001].value, listed) == (value or [], [])
    assert cli("transcode", "in", "out", "--device", "cpu").out.endswith("; 1 already done\n")


def test_an_unknown_vr_in_a_big_endian_file_is_little_endian_already(convert):
    made = dataset(GREY, uid.ExplicitVRBigEndian, 12)
    made.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "OB", struct.pack("<H", 48))
    output, listed = convert(saved(made).replace(b"\x10\x0aOB", b"\x10\x0aUN"))
    assert (parsed(output)[0x0019100A].value, listed) == (48, [])


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian], ids=["le", "be"])
def test_a_whole_data_set_without_pixels_is_copied_and_a_cut_one_fails(cli, syntax):
    made = dataset(GREY, syntax, 12)
    image = saved(made)
    del made.PixelData
    whole = {"plain": saved(made)}
    made.ContentSequence = item(CodeValue="1")
    made["ContentSequence"].is_undefined_length = True
    whole["sequence"] = saved(made)
    plant("in", whole | {f"cut {more}": image[: len(whole["plain"]) + more] for more in (-1, 1, 7, 20)})
    result = cli("transcode", "in", "out", "--device", "cpu")
    assert (contents("out"), result.err.count(": truncated")) == (whole, 4)
    assert result.out.count("DICOM without pixel data, although it describes an image") == 2


def test_a_dry_run_foretells_what_becomes_of_a_dicomdir(cli):
    shutil.copytree(Path(pydicom.__file__).parent / "data/test_files/dicomdirtests", "in")
    statuses = []
    for excluded in (["77654033"], [], []):
        foretold, real = (
            archive.transcode("in", "out", device="cpu", exclude=["TINY_ALPHA", *excluded], dry_run=each)
            for each in (True, False)
        )
        indexes = [each for each in real.results if "DICOMDIR" in each.source.name]
        assert indexes == [each for each in foretold.results if "DICOMDIR" in each.source.name]
        statuses += [each.status.value for each in indexes if each.source.name == "DICOMDIR"]
    assert statuses == ["failed", "copied", "already done"]
