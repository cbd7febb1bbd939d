"""Mutated tar shards. Whatever members are listed must be those that `tarfile` finds."""

import contextlib
import functools
import gzip
import io
import os
import random
import tarfile
from unittest import mock

from image.container_fuzz.common import near_or_edge, with_changed_bytes
from plugins.loading import tar

from inbounds import image
from inbounds.image.io.source import MemorySource
from inbounds.plugins.shards import archives
from inbounds.plugins.shards.contents import gather
from inbounds.plugins.shards.samples import Fields, read_samples

GROUP = 200
FIELDS = Fields((("jpg", "png"), ("cls",)), True, 1 << 20)


@functools.cache
def _originals():
    rng, made = random.Random(0), []
    for format, folder in [
        (tarfile.USTAR_FORMAT, "a/"),
        (tarfile.USTAR_FORMAT, "b" * 120 + "/"),
        (tarfile.PAX_FORMAT, "é" * 90 + "/"),
        (tarfile.GNU_FORMAT, "c" * 600 + "/"),
    ]:
        members = [(folder, {"type": tarfile.DIRTYPE})]
        for n, size in enumerate((40, 512, 5000, 700)):
            members += [
                (f"{folder}{n}.cls", b"%d" % n),
                (f"{folder}{n}.jpg", b"\1" + rng.randbytes(size - 1)),
            ]
        made.append(tar(members, format=format, mtime=0.5 if format == tarfile.PAX_FORMAT else 0))
    return made


def _with_changed_header(rng, data):
    """A field is changed, and the checksum is made right again."""
    at = rng.choice([at for at in range(0, len(data), 512) if data[at + 257 : at + 262] == b"ustar"] or [0])
    header = bytearray(data[at : at + 512].ljust(512))
    match rng.randrange(5):
        case 0:
            header[124:136] = b"%011o\0" % near_or_edge(rng, 512, 33)
        case 1:
            header[124:136] = b"\x80" + near_or_edge(rng, 512, 88).to_bytes(11)
        case 2:
            header[156] = rng.choice(b"\x0001234567xXgLKSV")
        case 3:
            header[rng.randrange(512)] = rng.choice(b"\0./ A\xff")
        case 4:
            return data[: at + 512] + with_changed_bytes(rng, data[at + 512 :][:40]) + data[at + 552 :]
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    return data[:at] + bytes(header) + data[at + 512 :]


def case(seed):
    rng = random.Random(seed)
    data = rng.choice(_originals())
    for _ in range(rng.randint(1, 3)):
        data = rng.choice((_with_changed_header, _with_changed_header, with_changed_bytes))(rng, data)
    return data, with_changed_bytes(rng, gzip.compress(data, 1, mtime=0)) if seed % 8 == 0 else None


def _read(data, part_bytes):
    found, outcome = [], "samples"
    with mock.patch.object(archives, "PART_BYTES", part_bytes):
        try:
            archive = archives.open_archive(MemorySource(data))
            for samples in read_samples(archive, FIELDS):
                good = samples[~samples.errors.astype(bool)]
                contents = map(bytes, gather(good.contents[:, 0], good.ranges[:, 0], False))
                found += zip(good.keys(), good.ranges[:, 0, 0].tolist(), contents, strict=True)
        except image.DecodeError as error:
            outcome = error.kind
    return found, outcome


def _listed_by_tarfile(data):
    names = {}
    with contextlib.suppress(Exception), tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            names[member.offset_data] = os.fsencode(member.name), member.size
    return names


def check(seeds, folder):
    outcomes = []
    for seed in seeds:
        data, compressed = case(seed)
        (found, outcome), theirs = _read(data, 1 << 16), _listed_by_tarfile(data)
        if seed % 2:
            in_parts, ending = _read(data, 4096)
            is_same = [each[::2] for each in in_parts] == [each[::2] for each in found]
            assert is_same or ending == "unsupported", "the size of the parts matters"
        if compressed:
            _read(compressed, 4096)
        for key, offset, contents in found:
            assert contents == data[offset:][: len(contents)], "a member's bytes are not the archive's"
            name, size = theirs.get(offset, (key, len(contents)))
            assert size == len(contents) and os.path.basename(key) in name, "tarfile finds another member"
        outcomes.append(outcome)
    return outcomes
