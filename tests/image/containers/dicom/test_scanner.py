"""The header scanner reads what pydicom reads, and declines very little."""

import io
import random
import struct
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom")

from image.dicoms import dataset, dicom, item, saved  # noqa: E402
from image.scanner_fuzz import Scanner, compare, read_with, run_batch, sound_files  # noqa: E402
from pydicom import datadict, uid, valuerep  # noqa: E402

from inbounds import image  # noqa: E402
from inbounds.image.containers.dicom import elements  # noqa: E402
from inbounds.image.containers.dicom.dictionary import DICTIONARY  # noqa: E402
from inbounds.image.core.sniff import FileType, file_type_at  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

FRAME = np.arange(6, dtype=np.uint16).reshape(1, 2, 3)
PIXEL_TAG = b"\xe0\x7f\x10\x00"
ITEM, ITEM_END, END = (struct.pack("<HH", 0xFFFE, each) for each in (0xE000, 0xE00D, 0xE0DD))
UNDEFINED = b"\xff" * 4


def outcomes_of(files):
    outcomes, disagreements = compare(files)
    assert disagreements == {}
    return outcomes


def declined_under(folder, least):
    """The names of the DICOM files that the scanner declines. It must agree with pydicom on the others."""
    paths = [
        path for path in sorted(folder.rglob("*")) if path.is_file() and file_type_at(path) is FileType.DICOM
    ]
    assert len(paths) >= least
    files = [path.read_bytes() for path in paths]
    agreed = np.flatnonzero(np.array(outcomes_of(files)) == "agreed")
    for file, ours in zip(
        agreed, read_with(Scanner, files, keeps_datasets=True).datasets(agreed), strict=True
    ):
        theirs = pydicom.dcmread(paths[file], stop_before_pixels=True, force=True)
        assert ours.file_meta.keys() == theirs.file_meta.keys(), paths[file]
        assert list(ours.keys()) == [tag for tag in theirs.keys() if tag < 0x7FE00000], paths[file]  # noqa: SIM118
    return {paths[file].name for file in np.setdiff1d(np.arange(len(paths)), agreed)}


def test_the_corpus(corpus):
    assert declined_under(corpus, 36) == set()


def test_the_files_of_pydicoms_package():
    malformed = {
        "SC_rgb_jpeg.dcm",  # It has implicit VRs under an explicit transfer syntax.
        "badVR.dcm",  # Its NumberOfFrames is "1A".
        "meta_missing_tsyntax.dcm",  # This and the next have elements in group 1.
        "nested_priv_SQ.dcm",
        "rtplan_truncated.dcm",
        "winter.dcm",  # It has an element twice.
    }
    assert declined_under(Path(pydicom.__file__).parent / "data", 150) <= malformed


def test_mutated_headers():
    assert set(outcomes_of([file.encoded() for file in sound_files()])) == {"agreed"}
    outcomes, disagreements = run_batch(0)
    assert disagreements == []
    assert min(outcomes["agreed"], outcomes["declined"]) > 200


def test_the_tables_are_the_standards():
    for keyword, (tag, vr) in DICTIONARY.items():
        assert (datadict.tag_for_keyword(keyword), datadict.dictionary_VR(keyword)[:2]) == (tag, vr)
    assert set(elements._LONG_VRS.split()) == valuerep.EXPLICIT_VR_LENGTH_32
    assert set(elements._SHORT_VRS.split()) == valuerep.EXPLICIT_VR_LENGTH_16


def with_decimals(texts):
    header, pixels = dicom(FRAME).split(PIXEL_TAG)
    values = (each.encode() for each in texts)
    return [
        header + struct.pack("<HH2sH", 0x3004, 0xC, b"DS", len(each)) + each + PIXEL_TAG + pixels
        for each in values
    ]


def test_decimal_strings_are_rounded_as_python_rounds_them():
    rng, texts = random.Random(0), []
    for _ in range(10_000):
        number = rng.uniform(-1, 1) * 10 ** rng.randrange(-60, 60)
        texts.append(
            rng.choice((repr(number / 7 % 1000), f"{number:.{rng.randrange(18)}e}", f"{number % 1e4:.6f}"))
        )
    lists = ["\\".join(texts[at : at + 20]) for at in range(0, len(texts), 20)]
    outcomes = Counter(outcomes_of(with_decimals(lists)))
    assert outcomes["agreed"] > 0.9 * len(lists)  # Others have a number that is halfway between two doubles.


def test_what_python_alone_would_take_for_a_number_is_declined():
    plain = ["+1.", " -.5 ", "1E+2\\ 3\0", "00000000000000000000012", "0.1e-99", "", "  ", "9007199254740992"]
    odd = ["1_0", "nan", "1,5", "1\\\\2", "1e", ".", "- 1", "\t1", "1e400", "9007199254740993", "1" * 19]
    assert outcomes_of(with_decimals(plain + odd)) == ["agreed"] * len(plain) + ["declined"] * len(odd)


def test_elements_that_have_lost_their_vrs():
    """A router that does not know an element makes it UN, and its items then have implicit VRs."""
    spacing = struct.pack("<HHI", 0x28, 0x30, 4) + b"2\\3 "
    measures = (
        struct.pack("<HH", 0x28, 0x9110)
        + UNDEFINED
        + ITEM
        + UNDEFINED
        + spacing
        + ITEM_END
        + bytes(4)
        + END
        + bytes(4)
    )
    groups = ITEM + struct.pack("<I", len(measures)) + measures
    slope = struct.pack("<HH2s2xI", 0x28, 0x1053, b"UN", 2) + b"4 "
    for value in (struct.pack("<I", len(groups)) + groups, UNDEFINED + groups + END + bytes(4)):
        data = dicom(FRAME).replace(
            PIXEL_TAG, slope + struct.pack("<HH2s2x", 0x5200, 0x9229, b"UN") + value + PIXEL_TAG
        )
        assert outcomes_of([data]) == ["agreed"]
        volume = image.read_dicom(data, rescale=True)
        assert (volume.spacing, volume.pixels.tolist()) == ((None, 2, 3), (4 * FRAME).tolist())


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_long_and_declined_headers_join_the_others(tmp_path, syntax):
    """One header ends in the first read, others take several, and one has an element twice."""
    for number, padding in enumerate((0, 20_000, 300_000, 0)):
        made = dataset(FRAME + number, syntax, InstanceNumber=number, ReferencedStudySequence=item(Rows=9))
        made["ReferencedStudySequence"].is_undefined_length = True
        made.private_block(9, "PADDING", create=True).add_new(1, "OB", bytes(padding))
        data, twice = saved(made), struct.pack("<HHI", 0x28, 0x10, 2) + b"\2\0"
        (tmp_path / f"{3 - number}").write_bytes(data.replace(twice, twice * (1 + (number == 3))))
    volume = image.read_dicom(tmp_path)
    assert (
        volume.pixels[:, 0, 0].tolist() == [each.InstanceNumber for each in volume.datasets] == [0, 1, 2, 3]
    )
    for (name, _), ours in zip(volume.sources, volume.datasets, strict=True):
        assert ours == pydicom.dcmread(io.BytesIO(Path(name).read_bytes()), stop_before_pixels=True)
