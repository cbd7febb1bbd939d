"""What one file may ask for."""

import struct
import tracemalloc

import pytest
from image import editing
from image.peers import htj2k
from image.samples import assert_close, picture

from inbounds import image

PIXELS = picture(0, (128, 128))
DATA = htj2k(PIXELS, tile=(64, 64), levels=1)


@pytest.mark.parametrize(
    ("name", "enough", "cause"),
    [
        ("decoded_bytes", 16384, "too large"),
        ("tiles", 4, "too many tiles"),
        ("code_blocks", 16, "too many code"),
    ],
)
def test_each_limit_can_be_set(name, enough, cause):
    assert_close(image.decode(DATA, limits=image.Limits(**{name: enough})), PIXELS)
    with pytest.raises(image.DecodeError, match=f"{cause}.*the limit is {enough - 1:,} "):
        image.decode(DATA, limits=image.Limits(**{name: enough - 1}))
    with pytest.raises(ValueError, match=f"the limit {name} must be"):
        image.Limits(**{name: 0})


def test_a_part_of_an_image_beyond_the_limit_is_allowed():
    limits = image.Limits(decoded_bytes=4096)
    assert_close(image.decode(DATA, region=(9, 9, 73, 73), limits=limits), PIXELS[9:73, 9:73])
    assert image.decode(DATA, reduce=1, limits=limits).shape == (64, 64)


@pytest.mark.parametrize(("kind", "function"), [(b"jp2h", image.decode), (b"asoc", image.info)])
def test_box_nesting(kind, function):
    nest = b""
    for _ in range(2000):
        nest = editing.box(kind, nest)
    data = editing.wrapped(DATA, before=nest)
    with pytest.raises(image.DecodeError, match="nested too deeply: the limit is 16"):
        function(data)
    assert function(data, limits=image.Limits(box_depth=2002)) is not None


@pytest.mark.parametrize("size", [(70_000, 70_000), (1, 1 << 29), (1, 1 << 30), (2**32 - 1, 2**32 - 1)])
def test_a_small_file_that_claims_a_huge_image_allocates_nothing(device, size):
    data = editing.resized(htj2k(PIXELS), *size)
    image.decode(DATA, device)
    tracemalloc.start()
    try:
        with pytest.raises(image.DecodeError, match=r"too large|too many"):
            image.decode(data, device)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_an_origin_at_the_far_end_of_the_grid(any_config):
    origin = (1 << 32) - (1 << 20)
    fields = struct.pack(">8I", origin + 128, origin + 128, origin, origin, 64, 64, origin, origin)
    data = editing.patched(DATA, editing.SIZ, 6, fields)
    assert_close(image.decode(data, any_config), PIXELS)
    assert_close(image.decode(data, any_config, region=(60, 3, 70, 99)), PIXELS[60:70, 3:99])


def test_a_few_bytes_cannot_ask_for_endless_work():
    """Each of 65,535 one-byte packets says that none of 65,536 code-blocks is in it."""
    data = editing.patched(editing.resized(DATA, 1024, 1024), editing.COD, 6, [255, 255, 0, 0, 0, 0])
    data = editing.with_tile_parts(data, editing.tile_part(b"\x80" * 65535))
    with pytest.raises(image.DecodeError, match="too many layers"):
        image.decode(data, limits=image.Limits(code_blocks=1 << 16))
