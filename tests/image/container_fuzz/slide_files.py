"""Mutated DICOM and vendors' slides are opened, and their metadata, pixels and other images are read."""

import functools
import random
import re

import numpy as np
from image import jpegs, slides
from image.container_fuzz import tiff_files
from image.container_fuzz.common import LIMITS, some_of, with_changed_bytes
from image.container_fuzz.dicom_elements import file_of, mutated
from image.dicom_slides import concatenation, instance, write
from image.samples import picture
from pydicom import uid

from inbounds import image

GROUP = 16

_WORDS = b"", b"0", b"-1", b"1e999", b"1e-320", b"nan", b"4294967296", b"x", b"<", b"WSI", b'"1" "1"', b"\xff"


@functools.cache
def sound_slides():
    rgb, grey, jpeg = picture(0, (20, 40, 3)), picture(1, (20, 40), 12), uid.JPEGBaseline8Bit
    made = [
        [instance(rgb, jpeg)],
        [instance(rgb, jpeg, table="extended")],
        [instance(rgb, uid.HTJ2KLossless, table="empty", fragments=2)],
        [instance(rgb, uid.RLELossless, order=[3, 0, 1])],
        [instance(rgb, uid.ImplicitVRLittleEndian, PlanarConfiguration=1)],
        [instance(grey, uid.DeflatedExplicitVRLittleEndian)],
        [instance([grey] * 4, uid.ExplicitVRBigEndian, paths="AB", bits=12)],
        [instance([grey] * 4, paths="AB", order=range(1, 16, 3))],
        concatenation(rgb, jpeg, [0, 1, 4], fragments=2),
        concatenation(grey, uid.ExplicitVRLittleEndian, [0, 2, 4], order=range(4)),
        [instance(rgb, jpeg), instance(rgb[::2, ::2], downsample=2), instance(rgb[:9], flavour="LABEL")],
    ]
    for files in made:
        for number, each in enumerate(files):
            each.SOPInstanceUID = f"2.25.1{number}"
    return [list(map(file_of, files)) for files in made]


@functools.cache
def _philips():
    pixels = picture(0, (40, 70, 3))
    return slides.philips(pixels, (1, 2, 4), 1, jpegs.pillow(pixels[:8, :8]), pixels[:4, :4])


def case(seed):
    """The files of a slide, and the generator that goes on to choose how it is read."""
    rng = random.Random(seed)
    if (kind := rng.random()) < 0.1:
        return [tiff_files.case(seed)[0]], rng
    if kind < 0.2:
        data = _philips()
        text = data[data.index(b"<?xml") : data.rindex(b"</DataObject>") + len(b"</DataObject>")]
        value = rng.choice(list(re.finditer(rb'(?<=>)[^<]+|(?<=")[\w.]+(?=")', text)))
        new = rng.choice((*_WORDS, with_changed_bytes(rng, value[0])))
        data = slides.retagged(data, ImageDescription=text[: value.start()] + new + text[value.end() :])
        return [with_changed_bytes(rng, data) if rng.random() < 0.5 else data], rng
    files = rng.choice(sound_slides())
    changed, others = rng.choice(files), rng.choice(sound_slides())
    return [mutated(rng, each, others) if each is changed else each.encoded() for each in files], rng


def check(seeds, folder):
    return [read(*case(seed), folder / str(seed)) for seed in seeds]


def read(files, rng, folder):
    source = files[0]
    if len(files) > 1:
        source = rng.choice((write(folder, **dict(zip("abc", files, strict=False))), folder / "a.dcm"))
    try:
        slide = image.open_slide(
            source, limits=LIMITS, **some_of(rng, color=["rgb", "ycbcr"], partial=[True])
        )
    except image.DecodeError as error:
        return f"not opened: {error.kind}"
    number = rng.randrange(len(slide.levels))
    level, page = slide.levels[number], rng.choice((0, -1))
    height, width = min(level.height, 20), min(level.width, 40)
    top, left = rng.choice((0, level.height - height)), rng.choice((0, level.width - width))
    assert slide.mpp is None or 0 < slide.mpp < np.inf, "mpp is not a length"
    try:
        with slide:
            if rng.random() < 0.4:
                assert all(type(text) is str for text in (*slide.properties.values(), slide.description))
                assert all(pixels.size for pixels in slide.associated_images.values())
            pixels = slide.read_region((top, left, top + height, left + width), number, page=page)
            if rng.random() < 0.2 and level.dtype == np.uint8:
                assert max(slide.thumbnail(8).shape[:2]) <= 8, "the thumbnail is too large"
    except image.DecodeError as error:
        return f"not read: {error.kind}"
    assert (pixels.dtype, pixels.shape) == (level.dtype, (height, width, *level.shape[2:])), (
        "the shape is wrong"
    )
    return "pixels"
