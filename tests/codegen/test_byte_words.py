"""A word that is assembled from adjacent bytes is one load on the CPU, and anything like it stays right."""

import re

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import big_endian, little_endian


@ib.kernel
def words(out, data):
    at = ib.global_id()
    out[at, 0] = little_endian(data, at, 8)
    out[at, 1] = big_endian(data, at + 8, 4)
    out[at, 2] = (data[at + 12] << 8 | data[at + 13]) << 3


@ib.kernel
def lookalikes(out, data):
    out[0] = data[0] | data[2] << 8
    out[1] = data[3] | data[4] << 7
    out[2] = data[5] + (data[6] << 8) + (data[7] << 16) + (data[7] << 24)
    out[3] = ib.i64(data[8] << 24 | data[9] << 16) << 8
    low = data[10]
    data[10] = 1
    out[4] = low | data[11] << 8
    shared = data[12]
    out[5], out[6] = shared | data[13] << 8, shared


def run(kernel, count, out, data, folder):
    """Returns the widths of the unaligned loads that the kernel is compiled to."""
    with ib.settings.override(dump=str(folder), cache_dir=str(folder / "cache")):
        kernel.forall(count)(out, data)
    (code,) = folder.glob(f"{kernel.__name__}-*.ll")
    return {int(bits) for bits in re.findall(r"load i(16|32|64), .* align 1\n", code.read_text())}


def test_words_at_every_alignment(tmp_path):
    data, out = np.random.default_rng(0).integers(0, 256, 40, np.uint8), np.zeros((27, 3), np.int64)
    assert run(words, len(out), out, data, tmp_path) == {16, 32, 64}
    for at, row in enumerate(out.tolist()):
        fields = data[at:][:8].view("<i8"), data[at + 8 :][:4].view(">u4"), data[at + 12 :][:2].view(">u2")
        assert row == [int(fields[0][0]), int(fields[1][0]), int(fields[2][0]) << 3]


def test_gaps_overlaps_signs_and_stores_keep_their_meaning(tmp_path):
    data, out = np.arange(200, 214, dtype=np.uint8), np.zeros(7, np.int64)
    expected = out.copy()
    with ib.settings.override(interpret=True):
        lookalikes.forall(1)(expected, data.copy())
    assert run(lookalikes, 1, out, data, tmp_path) == {16}  # Only bytes 8 and 9 are such a word.
    assert out.tolist() == expected.tolist()
