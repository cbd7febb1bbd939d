"""Kernels rewrite and verify ordinary DICOM files in batches, with the results that pydicom's route gives."""

import shutil
from pathlib import Path

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom")

from cli.trees import contents, plant  # noqa: E402
from image.dicoms import CODERS, dataset, dicom, item, mutations, saved, words  # noqa: E402
from image.samples import picture  # noqa: E402
from pydicom import encaps, examples, uid  # noqa: E402

from inbounds import archive  # noqa: E402
from inbounds.archive import conversion, tasks  # noqa: E402
from inbounds.archive.dicom import instances, planning, rewriting, tags  # noqa: E402
from inbounds.archive.joining import join_files  # noqa: E402
from inbounds.image.containers.dicom.storage import INTEGER_KEYWORDS  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

GREY = np.stack([picture(seed, (40, 36), 12, signed=True) for seed in range(6)])
COLOUR = np.stack([picture(seed, (9, 7, 3)) for seed in range(3)])
SYNTAXES = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEG2000Lossless, uid.JPEGLosslessSV1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Also has a batch's error end the run. It would be hidden when smaller batches are tried."""

    def run_stage(stage, tasks, run):
        if tasks := [task for task in tasks if not task.outcome]:
            stage(tasks)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conversion, "_isolating_errors", run_stage)


def rich(frames, syntax, is_delimited=False, **attributes):
    """A data set with nested and private sequences, ambiguous VRs, a long value, an icon and a tail."""
    made = dataset(frames, syntax, 12, SpecificCharacterSet="ISO_IR 192", PatientName="Müller", **attributes)
    made.SourceImageSequence = item(
        ReferencedSOPInstanceUID="2.25.0.7", ConceptNameCodeSequence=item(CodeValue="1")
    )
    made.SourceImageSequence.append(pydicom.Dataset())
    made.ReferencedImageSequence, made.ImageComments = [], "Long" * 20_000 * syntax.is_implicit_VR
    made.IconImageSequence = [dataset(COLOUR[:1])[0x00280000:]]
    made.add_new("PixelPaddingValue", "SS", -2000)
    made.add_new(0x60020010, "US", 7)
    block = made.private_block(0x0029, "A MAKER", create=True)
    block.add_new(0x10, "OB", b"\1\2\3\4")
    block.add_new(0x11, "SQ", item(CodeValue="2"))
    made.private_block(0x7FE1, "A MAKER", create=True).add_new(0x01, "OB", b"after the pixels")
    for element in made.iterall():
        for each in [element, *element.value] if element.VR == "SQ" and is_delimited else ():
            setattr(each, "is_undefined_length" + "_sequence_item" * (each is not element), True)
    return made


def in_fragments(made):
    frames = encaps.generate_frames(made.PixelData, number_of_frames=made.NumberOfFrames)
    made.PixelData = encaps.encapsulate(list(frames), fragments_per_frame=3, has_bot=False)
    return made


def ordinary_files():
    files = {}
    for syntax in SYNTAXES:
        for number in range(3):
            frames, name = GREY[2 * number :][:2], f"{syntax.keyword} {number}"
            files[f"{name} defined"], files[f"{name} delimited"] = (
                saved(rich(frames, syntax, each)) for each in (0, 1)
            )
            files[f"{name} colour"] = dicom(COLOUR[number:][:1], syntax)
            if syntax.is_compressed:
                files[f"{name} fragments"] = saved(in_fragments(dataset(frames, syntax, 12)))
    comment = b"\xff\xfe\0\x09Caption"
    stream = CODERS[uid.JPEGLosslessSV1](GREY[0], 12)
    files["comment"] = dicom(GREY[:1], uid.JPEGLosslessSV1, 12, [stream[:2] + comment + stream[2:]])
    files["blank"] = dicom(np.zeros_like(GREY[:1]), bits=12)
    group_length = b"\x10\0\0\0UL\4\0\0\0\0\0\x10\0\x10\0PN"
    files["group length"] = dicom(GREY[:2], bits=12).replace(b"\x10\0\x10\0PN", group_length)
    files["unknown sequence"] = files["ExplicitVRLittleEndian 0 delimited"].replace(
        b"\x11\x10SQ", b"\x11\x10UN"
    )
    return files | {"tiff preamble": examples.get_path("ct").read_bytes()}


def scanned_names(files):
    groups = instances.sort_by_kind(join_files([[data] for data in files.values()]), tasks.Memo())
    scanned = (indices for indices, group in groups if isinstance(group, instances.ScannedInstances))
    return {list(files)[index] for indices in scanned for index in indices}


def both_routes(monkeypatch, source, device="cpu", **options):
    """Checks that a run gives the same files and messages if all are declined, and gives its summary."""
    results = []
    for is_declined in (True, False):
        shutil.rmtree("out", ignore_errors=True)
        with monkeypatch.context() as patch:
            if is_declined:
                patch.setattr(instances, "_find_kinds", lambda *arguments: ())
            summary = archive.transcode(source, "out", device=device, **options)
        results.append((summary.results, contents("out")))
    assert results[0][0] == results[1][0]
    assert [name for name, data in results[0][1].items() if data != results[1][1][name]] == []
    return summary


def test_ordinary_files_come_out_as_they_do_through_pydicom(monkeypatch, device):
    plant("in", files := ordinary_files())
    assert scanned_names(files) == set(files)
    assert len(both_routes(monkeypatch, "in", device).with_status("transcoded")) == len(files)
    assert scanned_names(contents("out")) == set(files)
    Path("out").rename("archive")
    summary = both_routes(monkeypatch, "archive", device, decompress=True)
    assert len(summary.with_status("transcoded")) == len(files)


def test_damaged_and_odd_files_do_too(monkeypatch):
    for syntax in SYNTAXES:
        made = rich(GREY[:1, :8, :8].copy(), syntax, is_delimited=syntax != uid.JPEG2000Lossless)
        del made.ImageComments, made.IconImageSequence
        plant(
            "in", {f"{syntax.keyword} {n}": data for n, data in enumerate(mutations(saved(made), 25, seed=1))}
        )
    padded = dicom(GREY[:1], bits=12, SpecificCharacterSet="GB18030").replace(b"GB18030 ", b"GB18030\0")
    plant("in", {"odd padding": padded, "planes": dicom(COLOUR, PlanarConfiguration=1)})
    summary = both_routes(monkeypatch, "in")
    assert summary.with_status("failed") and len(scanned_names(contents("in"))) > 20


def test_the_files_of_pydicom_and_of_the_corpus_do_too(monkeypatch, corpus):
    samples = Path(pydicom.__file__).parent / "data"
    paths = [*samples.glob("*_files/*.dcm"), *(corpus / "dicom").iterdir()]
    plant("in", {path.name: path.read_bytes() for path in paths if path.stat().st_size < 300_000})
    assert len(both_routes(monkeypatch, "in").with_status("transcoded")) > 30


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_pydicom_sees_only_a_few_files_of_a_series(monkeypatch, device, syntax):
    plant("in", {str(n): saved(rich(GREY[n % 6 :][:1], syntax, InstanceNumber=n)) for n in range(24)})
    calls, of_bytes = [], instances.Instance.of_bytes
    monkeypatch.setattr(instances.Instance, "of_bytes", lambda *given: calls.append(1) or of_bytes(*given))
    for status in ("transcoded", "already done"):
        assert len(archive.transcode("in", "out", device=device).with_status(status)) == 24
    assert len(calls) == 4  # A source and an output in each run.


@pytest.mark.parametrize("decompress", [False, True])
def test_the_rules_read_no_element_that_a_kind_leaves_open(monkeypatch, decompress):
    seen = set()

    def spy(method):
        def spying(self, key, *arguments, **options):
            seen.add(int(pydicom.tag.Tag(key)))
            return method(self, key, *arguments, **options)

        return spying

    files = [instances.ParsedInstance(saved(rich(GREY[:1], syntax))) for syntax in SYNTAXES]
    assert all(file.instance.dataset for file in files)
    for name in ("__getitem__", "__contains__", "get"):
        monkeypatch.setattr(pydicom.Dataset, name, spy(getattr(pydicom.Dataset, name)))
    for file in files:
        assert file.conclude(planning.plan_conversion, False, decompress) and file.image
    # A file is declined if it has a lookup table with implicit VRs, in a functional group or not.
    declined = {*tags.LUT_SEQUENCES, 0x52009229, 0x52009230}
    seen |= {pydicom.tag.Tag(each) for each in (*INTEGER_KEYWORDS, "PhotometricInterpretation")}
    known = {*tags.KIND_VALUES, *tags.KIND_PRESENCE, tags.PIXEL_DATA, *declined, tags.CHARACTER_SET}
    assert (
        tags.SIGNATURES in seen and {tag & 0xFF00FFFF if tag >> 24 == 0x60 else tag for tag in seen} <= known
    )


def test_a_bad_file_affects_no_other_of_its_kind(device):
    stream = CODERS[uid.JPEGLosslessSV1](GREY[0], 12)
    table = stream.index(b"\xff\xc4") + 5
    streams = {"0 bad table": stream[:table] + b"\xff" * 4 + stream[table + 4 :], "1": stream, "2": stream}
    plant("in", {name: dicom(GREY[:1], uid.JPEGLosslessSV1, 12, [each]) for name, each in streams.items()})
    plant("in", {f"raw {n}": dicom(words(GREY[n:][:1], 12) | 0x8000 * (n == 1), bits=12) for n in range(3)})
    statuses = [each.status.value for each in archive.transcode("in", "out", device=device).results]
    assert statuses == ["failed", "transcoded", "transcoded", "transcoded", "copied", "transcoded"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (b"2.25.0.7", b"2.25.0.8", "SourceImageSequence"),
        (b"after the", b"After the", "(7FE1,1001)"),
        (b"\x28\0\x20\x01SS", b"\x28\0\x20\x01US", "PixelPaddingValue"),
        (b"\x02\x60\x10\0US\2\0\7\0", b"", "(6002,0010)"),
        (b"MONOCHROME2", b"MONOCHROME1", "labelled MONOCHROME1"),
    ],
)
@pytest.mark.parametrize("syntax", SYNTAXES[:2], ids=lambda syntax: syntax.keyword)
def test_verify_finds_an_element_that_the_writer_changed(monkeypatch, syntax, old, new, said):
    plant("in", {str(n): saved(rich(GREY[n:][:1], syntax, is_delimited=True)) for n in range(2)})
    splice = rewriting.splice_file
    monkeypatch.setattr(rewriting, "splice_file", lambda *given: [b"".join(splice(*given)).replace(old, new)])
    assert [said in each.message for each in archive.transcode("in", "out", device="cpu").results] == [
        True
    ] * 2
    assert contents("out") == {}


def test_verify_finds_one_wrong_sample_in_a_batch(device):
    frames = np.tile(GREY[:2], (1, 7, 7))  # Several blocks share such a frame.
    plant("in", {str(n): dicom(frames + n, bits=13, SOPInstanceUID="2.25.3") for n in range(3)})
    assert archive.transcode("in", "out", device=device).ok
    frames[1, -1, -1] += 1
    plant("in", {"1": dicom(frames + 1, bits=13, SOPInstanceUID="2.25.3")})
    (failed,) = archive.transcode("in", "out", device=device).with_status("failed")
    assert failed.source.name == "1" and "the samples of frame 1 differ" in failed.message
