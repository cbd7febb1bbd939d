"""Mutated DICOMDIRs are archived beside the files that they list, and pydicom reads back the results."""

import functools
import io
import random

import pydicom
from image import dicoms
from image.container_fuzz.common import LIMITS, transcode
from image.container_fuzz.dicom_elements import UNDEFINED, file_of, mutated
from image.container_fuzz.dicom_files import compare_elements
from image.samples import picture
from pydicom import uid

from inbounds import image

GROUP = 64

_IMAGES = ("IMAGES", "IM1"), ("IMAGES", "IM2")
_RECORDS, _NEXT, _LOWER, _FIRST, _LAST = 0x00041220, 0x00041400, 0x00041420, 0x00041200, 0x00041202
_LINKS = {pydicom.datadict.keyword_for_tag(tag) for tag in (_NEXT, _LOWER, _FIRST, _LAST, 0x00041504)}
_SYNTAX = "ReferencedTransferSyntaxUIDInFile"


@functools.cache
def _image():
    return dicoms.dicom(picture(0, (8, 10))[None], SOPInstanceUID="2.25.2")


def _directory(syntax, has_lengths):
    """A patient with a study, a series and two images."""
    made = pydicom.Dataset()
    made.file_meta = pydicom.FileMetaDataset()
    made.file_meta.MediaStorageSOPClassUID = uid.MediaStorageDirectoryStorage
    made.file_meta.MediaStorageSOPInstanceUID, made.file_meta.TransferSyntaxUID = "2.25.3", syntax
    made.FileSetID, made.FileSetConsistencyFlag = "FUZZ", 0
    made.DirectoryRecordSequence = [
        *dicoms.item(
            DirectoryRecordType="PATIENT", PatientName="Doe^Jane", SpecificCharacterSet="ISO_IR 100"
        ),
        *dicoms.item(DirectoryRecordType="STUDY", StudyInstanceUID="2.25.4"),
        *dicoms.item(DirectoryRecordType="SERIES", SeriesInstanceUID=dicoms.SERIES, SeriesNumber=1),
    ]
    for parts in _IMAGES:
        file = {"ReferencedFileID": list(parts), _SYNTAX: uid.ExplicitVRLittleEndian}
        made.DirectoryRecordSequence += dicoms.item(
            DirectoryRecordType="IMAGE", RecordInUseFlag=0xFFFF, **file
        )
    for dataset, tags in [(made, (_FIRST, _LAST)), *((each, (_NEXT, _LOWER)) for each in made[_RECORDS])]:
        for tag in tags:
            dataset.add_new(tag, "UL", 0)

    file = file_of(made)
    root = {each.tag: each for each in file.elements}
    records = root[_RECORDS].value
    root[_FIRST].link = root[_LAST].link = records[0]
    for record, following, tag in zip(records, records[1:], (_LOWER, _LOWER, _LOWER, _NEXT), strict=False):
        next(each for each in record.value if each.tag == tag).link = following
    for each in () if has_lengths else (root[_RECORDS], *records):
        each.length = UNDEFINED
    file.encoded()  # It sets the offsets, which a link to a record that was removed keeps.
    return file


@functools.cache
def sound_files():
    syntaxes = uid.ExplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian
    return [
        _directory(syntax, number != 1) for number, syntax in enumerate((*syntaxes, uid.ExplicitVRBigEndian))
    ]


def case(seed):
    rng = random.Random(seed)
    return mutated(rng, rng.choice(sound_files()), sound_files())


def check(seeds, folder):
    return archive({f"DIR{seed}": case(seed) for seed in seeds}, folder)


def archive(directories, folder):
    """Archive some DICOMDIRs from one folder, which works since the command tells one by its contents."""
    source, destination = folder / "in", folder / "out"
    (source / "IMAGES").mkdir(parents=True)
    for parts in _IMAGES:
        source.joinpath(*parts).write_bytes(_image())
    for name, data in directories.items():
        (source / name).write_bytes(data)
    status, printed = transcode(source, destination)
    assert all(destination.joinpath(*parts).exists() for parts in _IMAGES), "it stops its neighbours"

    outcomes = []
    for name, data in directories.items():
        try:
            image.read_dicom(data, limits=LIMITS)
        except image.DecodeError:
            pass
        else:
            raise AssertionError("a DICOMDIR gives pixels")
        if not (destination / name).exists():
            assert status == 1 and name in printed, "a file is left out in silence"
            outcomes.append("refused")
        elif (written := (destination / name).read_bytes()) == data:
            outcomes.append("copied")
        else:
            _compare(*(pydicom.dcmread(io.BytesIO(each), force=True) for each in (data, written)))
            outcomes.append("updated, and equal to pydicom's reading")
    return outcomes


def _compare(old, new):
    compare_elements(old, new, _LINKS | {_SYNTAX})
    assert _linked_records(old) == _linked_records(new), "a link leads to another record"
    for record in new.DirectoryRecordSequence:
        if record.get("ReferencedFileID") in map(list, _IMAGES) and record.get(_SYNTAX):
            assert record.get(_SYNTAX) == uid.HTJ2KLossless, "a record keeps the old transfer syntax"


def _linked_records(directory):
    """The index of the record that each link leads to."""
    records = directory.DirectoryRecordSequence
    indices = {record.seq_item_tell: index for index, record in enumerate(records)}
    links = [directory.get(tag) for tag in (_FIRST, _LAST)]
    links += [record.get(tag) for record in records for tag in (_NEXT, _LOWER)]
    return [indices.get(link.value) if link and isinstance(link.value, int) else None for link in links]
