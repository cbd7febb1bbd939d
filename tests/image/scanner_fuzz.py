"""Compares the DICOM header scanner with pydicom on mutated headers.

For a long run: `PYTHONPATH=tests python -m image.scanner_fuzz --cases 1000000 --jobs 16`. The scanner must
decline a header, refuse it with a DecodeError, or read from it exactly what pydicom does. The exit status is
1 if it does not. `cases(batch)` makes the inputs of a batch again.
"""

import argparse
import functools
import os
import random
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pydicom
from image.container_fuzz.dicom_elements import UNDEFINED, Element, file_of, mutated, places_in
from image.dicoms import item
from pydicom import uid

import inbounds as ib
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.dictionary import DICTIONARY
from inbounds.image.containers.dicom.display import DISPLAY_PATHS
from inbounds.image.containers.dicom.header_reading import HeaderReader
from inbounds.image.containers.dicom.query import Query, ValueKind, kind_of, top_level
from inbounds.image.containers.dicom.scanner import Status
from inbounds.image.containers.dicom.series import SERIES_PATHS
from inbounds.image.containers.dicom.source import Sources

BATCH = 1000
QUERY = Query(SERIES_PATHS + DISPLAY_PATHS + top_level(*DICTIONARY))

_LAYOUT = ["is_implicit", "is_big_endian", "pixel_tag", "pixel_vr", "pixel_start", "pixel_length"]
# Without a VR these are US to the scanner, and US or SS to pydicom. Their users take only their bits.
_WORDS = "PixelPaddingValue", "PixelPaddingRangeLimit"
_BYTES = b"\0\0\1\2\4\x08\x1b\xff\xfe\xe0\xdd\x0d  \\\\..--+eE0159ABDILNOQSUW=_\t\n\xa0\xe9"
_WORDS_OF_STRUCTURE = (
    b"\xfe\xff\0\xe0",
    b"\xfe\xff\x0d\xe0",
    b"\xfe\xff\xdd\xe0",
    b"\xff" * 4,
    bytes(4),
    b"UN\0\0",
)


class Scanner(HeaderReader):
    """A reader that leaves the declined files unread."""

    def _parse(self, file):
        pass


class Pydicom(HeaderReader):
    """A reader that declines every file."""

    def _scan(self, files, *_, **__):
        self._layouts["status"][files] = Status.DECLINED


def read_with(reader, files, **options):
    return reader(Sources.of_bytes(list(files)), QUERY, Budget(DEFAULT_LIMITS), **options)


def contents(reader):
    """For each file, its layout or its error, and then its attributes with their items and values."""
    headers = reader.headers
    found = [
        [str(reader.errors.get(file) or layout)]
        for file, layout in enumerate(headers.layouts[_LAYOUT].tolist())
    ]
    for path in filter(lambda path: headers.has(*path), QUERY.paths):
        matches = headers.find_all(*path)
        if kind_of(path[-1]) == ValueKind.TEXT:
            labels, texts = headers.texts(matches)
            values = [
                texts[label] if count >= 0 else None
                for label, count in zip(labels, headers.counts[matches], strict=True)
            ]
        else:
            values = list(map(headers.value, matches.tolist()))
            if path[-1] in _WORDS:
                values = [
                    (count, numbers and [each % 65536 for each in numbers]) for count, numbers in values
                ]
        for file, item_, value in zip(
            headers.files[matches].tolist(), headers.items[matches].tolist(), values, strict=True
        ):
            # An integer has no negative zero. Otherwise equal texts mean equal bits.
            found[file].append((path, item_, repr(value).replace("-0.0,", "0.0,").replace("-0.0)", "0.0)")))
    return found


def compare(files):
    """Give each file's outcome, and a description of each disagreement by its file's index."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scanner = read_with(Scanner, files)
        scanned = np.flatnonzero(scanner.headers.layouts["status"] == Status.SCANNED).tolist()
        ours, theirs = contents(scanner), contents(read_with(Pydicom, map(files.__getitem__, scanned)))
    outcomes = ["refused" if file in scanner.errors else "declined" for file in range(len(files))]
    disagreements = {}
    for file, expected in zip(scanned, theirs, strict=True):
        outcomes[file] = "agreed" if ours[file] == expected else "DISAGREED"
        if ours[file] != expected:
            only = [
                [each for each in a if each not in b]
                for a, b in ((ours[file], expected), (expected, ours[file]))
            ]
            disagreements[file] = "the scanner has {}, and pydicom {}".format(*only)
    return outcomes, disagreements


def _attributes():
    """Small data sets, which between them have every kind of value and of nesting."""
    yield {"Rows": 2, "PixelRepresentation": 1, "PhotometricInterpretation": "RGB", "NumberOfFrames": " +02"}
    yield {"ImagePositionPatient": ["-1.5e2", "6.1232339E-17", ".5"], "RescaleSlope": "2.", "StudyID": "7"}
    yield {"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "Crâne", "PatientName": "Ré^A="}
    yield {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "SeriesDescription": "頭部", "Modality": "MR"}
    yield {"ImageType": ["A", " LOCALIZER"], "SeriesInstanceUID": "1.2.3", "EchoTime": "0.30000000000001"}
    yield {"SequenceOfUltrasoundRegions": item(PhysicalDeltaX=0.1) + item(RegionSpatialFormat=1), "Rows": 1}
    yield {"ReferencedStudySequence": item(ReferencedSeriesSequence=item(Rows=9)), "InstanceNumber": 3}
    yield {"SharedFunctionalGroupsSequence": item(PixelMeasuresSequence=item(PixelSpacing=[1, 2]))}
    groups = (item(FrameContentSequence=item(TemporalPositionIndex=n))[0] for n in range(2))
    yield {"PerFrameFunctionalGroupsSequence": list(groups), "VOILUTSequence": []}


@functools.cache
def sound_files():
    files = []
    for syntax in (*uid.UncompressedTransferSyntaxes, uid.HTJ2KLossless):
        for attributes in _attributes():
            for is_delimited in (False, True):
                made = pydicom.Dataset()
                made.file_meta = pydicom.FileMetaDataset()
                made.file_meta.TransferSyntaxUID = syntax
                made.update(attributes)
                file = file_of(made)
                file.elements = _with_text_encoded(file.elements, made)
                file.elements += [
                    Element(0x7FD11000, "SQ", [Element(0xFFFEE000, "", [])]),
                    Element(0x7FE00010, "OW", bytes(4)),
                ]
                for _, each in places_in(file.elements):
                    each.length = UNDEFINED if is_delimited and isinstance(each.value, list) else None
                files.append(file)
    return files


def _with_text_encoded(elements, dataset):
    """`file_of` writes text in the default character set."""
    for each in elements:
        if each.vr == "LO":
            encodings = pydicom.charset.convert_encodings(dataset.get("SpecificCharacterSet"))
            each.value = pydicom.charset.encode_string(dataset[each.tag].value, encodings).ljust(
                len(each.value)
            )
    return elements


def _with_changed_bytes(rng, data):
    changed, start = bytearray(data), min(128, len(data) // 2)
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        at, choice = rng.randrange(start, len(changed) + 1), rng.random()
        if choice < 0.75:
            changed[at : at + 1] = [rng.choice(_BYTES) if choice < 0.6 else rng.randrange(256)]
        elif choice < 0.9:
            changed[at & ~1 : (at & ~1) + 4] = rng.choice(_WORDS_OF_STRUCTURE)
        else:
            del changed[at : at + rng.choice((1, 2, 8, 1000))]
    return bytes(changed)


def cases(batch):
    """Distinct headers: some with changes to their tree of elements, and more with changes to their bytes."""
    rng, files, found = random.Random(batch), sound_files(), {}
    while len(found) < BATCH:
        sound = rng.choice(files)
        changed = mutated(rng, sound, files)
        found[changed] = None
        for base in (changed, changed, sound.encoded()):
            found[_with_changed_bytes(rng, base[132 * (rng.random() < 0.05) :] or base)] = None
    return list(found)[:BATCH]


def run_batch(batch):
    with ib.settings.override(cpu_threads=1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcomes, disagreements = compare(cases(batch))
    return Counter(outcomes), [f"batch {batch}, case {case}: {what}" for case, what in disagreements.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--first-batch", type=int, default=0, help=f"each has {BATCH} cases")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    batches, totals, started = (
        range(options.first_batch, options.first_batch - -options.cases // BATCH),
        Counter(),
        time.perf_counter(),
    )
    with ProcessPoolExecutor(options.jobs) as pool:
        for outcomes, disagreements in pool.map(run_batch, batches):
            totals += outcomes
            for line in disagreements:
                print(line, flush=True)
    for outcome, count in totals.most_common():
        print(f"{count:9,}  {outcome}")
    seconds = time.perf_counter() - started, sum(os.times()[:4])
    print(f"{totals.total():9,}  headers in {seconds[0]:.0f} s, and {seconds[1]:.0f} s of processor time")
    sys.exit("DISAGREED" in totals)


if __name__ == "__main__":
    main()
