import itertools

import numpy as np
import pytest

import inbounds as ib
from inbounds.compression.matches import RUN, copy_match, copy_matches


def random_matches(seed, count):
    """Bytes with holes, the start, distance and length of each hole's match, and the finished bytes."""
    random = np.random.default_rng(seed)
    lengths, gaps = (300 ** random.random(count) ** 2).astype(int), random.integers(3, size=count)
    lengths[random.integers(count, size=3)] = 0
    starts = 1 + (lengths + gaps).cumsum() - lengths
    distances = (starts ** random.random(count)).astype(int)
    data = random.integers(256, size=starts[-1] + lengths[-1], dtype=np.uint8)
    expected = data.copy()
    for start, distance, length in zip(starts, distances, lengths, strict=True):
        expected[start : start + length] = np.resize(expected[start - distance : start], length)
    return data, np.column_stack([starts, distances, lengths]).astype(np.int32), expected


@ib.kernel
def copy_in_parallel(out, matches):
    for first in range(0, len(matches), ib.block_size()):
        row = matches[first + ib.thread_id()]
        copy_matches(out, 0, row[0], row[1], row[2])


@ib.kernel
def copy_serially(out, literals, matches):
    done = 0
    for row in matches:
        for at in range(done, row[0]):
            out[at] = literals[at]
        copy_match(out, row[0], row[1], row[2])
        done = int(row[0] + row[2])


def test_a_block_copies_matches_that_depend_on_each_other(block_backend):
    data, matches, expected = random_matches(1, 128)
    block_backend.grid(copy_in_parallel, 1, 64)(data, matches)
    np.testing.assert_array_equal(data, expected)


def test_the_block_has_no_race():
    data, matches, expected = random_matches(2, 128)
    with ib.settings.override(detect_races=True):
        copy_in_parallel[1, 64](data, matches)
    np.testing.assert_array_equal(data, expected)


@pytest.mark.parametrize("slack", [0, RUN])
def test_a_thread_copies_matches(slack):
    data, matches, expected = random_matches(3, 3000)
    out = np.zeros(len(data) + slack, np.uint8)
    copy_serially[1, 1](out, data, matches)
    np.testing.assert_array_equal(out[: len(data)], expected)


def test_a_long_match_may_end_near_the_end_of_the_output():
    data = np.arange(200, dtype=np.uint8)
    for distance, length, slack in itertools.product((1, 2, 3, 15, 16, 40), (15, 17, 33, 150), (0, 5, 15)):
        out = np.zeros(40 + length + slack, np.uint8)
        copy_serially[1, 1](out, data, np.array([[40, distance, length]], np.int32))
        np.testing.assert_array_equal(out[40:][:length], np.resize(data[40 - distance : 40], length))
