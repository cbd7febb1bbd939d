"""Placeholder passes, several sets and empty sets."""

import numpy as np
import pytest
from image.ht_sets import cleanup_segment, codestream
from image.samples import assert_close

from inbounds import image

SAMPLES = np.random.default_rng(0).integers(-120, 121, (13, 22))


def at_plane(plane):
    return cleanup_segment(np.sign(SAMPLES) * (abs(SAMPLES) >> plane))


def middles(plane):
    """What a decoder makes of the bit-planes from this one up."""
    magnitudes = abs(SAMPLES) >> plane << plane
    return 128 + np.sign(SAMPLES) * (magnitudes + (magnitudes > 0) * (1 << plane >> 1))


def test_the_last_set_that_is_wanted_replaces_the_others(any_config):
    data = codestream(
        SAMPLES.shape,
        4,
        [(2, b"")],
        [(2, at_plane(3))],
        [(2, b""), (1, b""), (1, b"")],
        [(1, b""), (1, at_plane(1)), (2, b""), (1, at_plane(0))],
    )
    assert_close(image.decode(data, any_config, layers=1), np.full(SAMPLES.shape, 128))
    assert_close(image.decode(data, any_config, layers=2), middles(3))
    assert_close(image.decode(data, any_config, layers=3), middles(3))
    assert_close(image.decode(data, any_config), middles(0))
    assert_close(image.decode(data[:-20], any_config, partial=True), middles(1))


def test_a_refinement_segment_may_be_split_over_layers(any_config):
    sigprop, magref = (
        np.random.default_rng(1).integers(0, 127, (2, 40), np.uint8).view("V40").ravel().tolist()
    )
    whole = codestream(SAMPLES.shape, 5, [(1, at_plane(5)), (2, sigprop + magref)])
    split = codestream(SAMPLES.shape, 5, [(1, at_plane(5))], [(1, sigprop)], [(1, magref)])
    expected = image.decode(whole)
    assert_close(image.decode(split, any_config), expected)
    was_significant = middles(5) != 128
    assert (abs(expected - middles(5))[was_significant] == 8).all()
    assert set(abs(expected - middles(5))[~was_significant]) == {0, 24}


@pytest.mark.parametrize("later", [[(2, b""), (1, b""), (1, b"ab")], [(2, b""), (1, b"a")]])
def test_bytes_where_there_can_be_none(later):
    with pytest.raises(image.DecodeError, match="packet header"):
        image.decode(codestream(SAMPLES.shape, 4, [(1, at_plane(4))], later))
