"""A short, seeded run of the fuzzer."""

from collections import Counter

from image import fuzz

from inbounds import image


def test_the_seeds_are_sound():
    assert len(image.decode_batch(fuzz.seeds())) == len(fuzz.seeds())


def test_mutated_files_give_pixels_or_a_decode_error(device):
    outcomes = sum((fuzz.run_batch(number, device) for number in range(14)), Counter())
    assert outcomes["pixels"] > 2000
    assert len(outcomes) > 25


def test_so_do_they_in_every_form(any_form):
    assert fuzz.run_batch(14, any_form, cases=500)["pixels"] > 50
