"""A short, seeded run of the fuzzer."""

from collections import Counter

import pytest
from image import fuzz

from inbounds import image


@pytest.mark.parametrize("format", ["jpeg2000", "jpeg", "rare-jpeg", "png"])
def test_the_seeds_are_sound(format):
    assert len(image.decode_batch(fuzz.seeds(format))) == len(fuzz.seeds(format))


def test_mutated_files_give_pixels_or_a_decode_error(device):
    outcomes = sum((fuzz.run_batch(number, device) for number in range(14)), Counter())
    assert outcomes["pixels"] > 2000
    assert len(outcomes) > 25


def test_so_do_they_in_every_config(any_config):
    assert fuzz.run_batch(14, any_config, cases=500)["pixels"] > 50


@pytest.mark.parametrize("format", ["jpeg", "rare-jpeg"])
def test_mutated_jpeg_files_give_pixels_or_a_decode_error(device, format):
    outcomes = sum((fuzz.run_batch(number, device, format=format) for number in range(14)), Counter())
    assert outcomes["pixels"] > 2000
    assert len(outcomes) > 15


@pytest.mark.parametrize("format", ["jpeg", "rare-jpeg"])
def test_both_configs_make_the_same_of_them(device, format):
    assert sum(fuzz.compare_configs(number, device, format=format)["pixels"] for number in (0, 2, 4)) > 300


def test_mutated_png_files_give_libpng_s_pixels_or_a_decode_error(device):
    outcomes = sum((fuzz.run_batch(number, device, 500, "png") for number in range(7)), Counter())
    assert outcomes["pixels"] > 500 and len(outcomes) > 15
    assert fuzz.compare_with_libpng(7, device, 3000)["pixels"] > 500
    assert sum(fuzz.compare_configs(number, device, 150, "png")["pixels"] for number in (0, 2)) > 60
