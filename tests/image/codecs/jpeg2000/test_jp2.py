"""What the boxes of a JP2 or JPH file make of its components."""

import numpy as np
import pytest
from image.editing import as_signed, box, color_box, definition_box, palette_boxes, wrapped
from image.peers import htj2k, opj_compress
from image.samples import assert_close, assert_planes, interpolated, picture, to_rgb

from inbounds import image

SYCC = color_box(18)
YCC = picture(0, (60, 74, 3))


def test_a_palette(any_config):
    indices, colours = picture(1, (31, 45)), np.random.default_rng(1).integers(0, 256, (3, 200))
    data = wrapped(htj2k(indices), color_box(16), palette_boxes(colours, [7, 7, 7]))
    assert_close(image.decode(data, any_config), colours.T[np.minimum(indices, 199)])
    assert_planes(image.decode_components(data, any_config), [indices])
    assert (image.info(data).channels, image.info(data).has_palette) == (3, True)


def test_a_deep_palette_beside_a_plain_component(device):
    pixels, columns = (
        picture(2, (20, 30, 2)),
        np.random.default_rng(2).integers((0, -300), (4096, 300), (256, 2)).T,
    )
    boxes = palette_boxes(columns, [11, 128 + 9], [(1, 1, 1), (0, 0, 0), (1, 1, 0)])
    decoded = image.decode(wrapped(htj2k(pixels), color_box(16), boxes), device)
    assert decoded.dtype == np.int16
    assert_close(decoded, np.dstack([columns[1][pixels[..., 1]], pixels[..., 0], columns[0][pixels[..., 1]]]))


@pytest.mark.parametrize("mapping", [[(1, 1, 0)], [(0, 1, 1)]])
def test_a_mapping_that_does_not_fit(mapping):
    data = wrapped(htj2k(YCC[..., 0]), color_box(17), palette_boxes([range(9)], [7], mapping))
    with pytest.raises(image.DecodeError, match="palette"):
        image.decode(data)


def test_colours_come_in_their_order_and_alpha_last(device):
    abgr = picture(3, (20, 30, 4))
    definitions = definition_box((0, 1, 0), (1, 0, 3), (2, 0, 2), (3, 0, 1))
    data = wrapped(htj2k(abgr, rgb=False), color_box(16), definitions)
    assert_close(image.decode(data, device), abgr[..., ::-1])
    assert_planes(image.decode_components(data, device), abgr.transpose(2, 0, 1))
    assert image.info(data).has_alpha


@pytest.mark.parametrize("steps", [(1, 1), (2, 1), (2, 2)])
def test_sycc_with_its_chroma_upsampled(device, steps):
    dx, dy = steps
    planes = [YCC[..., 0], YCC[::dy, ::dx, 1], YCC[::dy, ::dx, 2]]
    data = opj_compress(planes, "-n 3 -mct 0 -t 33,27", size=(74, 60), sampling=[(1, 1), steps, steps])
    full = np.dstack([planes[0], *(plane.repeat(dy, 0).repeat(dx, 1) for plane in planes[1:])])
    smooth = np.dstack([planes[0], *(interpolated(plane, dx, dy) for plane in planes[1:])])
    assert_close(image.decode(wrapped(data, SYCC), device), to_rgb(smooth), 2)
    assert_close(
        image.decode(data, device, color="ycbcr", region=(7, 9, 41, 40)), to_rgb(smooth)[7:41, 9:40], 2
    )
    assert_close(image.decode(data, device, color="rgb"), full)


def test_deep_sycc_with_signed_chroma(device):
    ycc = picture(4, (20, 30, 3), 16)
    assert_close(
        image.decode(wrapped(as_signed(htj2k(ycc, rgb=False), [1, 2]), SYCC), device), to_rgb(ycc, 16), 1
    )


def test_colour_is_converted_exactly_once(device):
    plain, transformed = htj2k(YCC, rgb=False), htj2k(YCC, rgb=True)
    files = [plain, wrapped(plain, SYCC), transformed, wrapped(transformed, SYCC)]
    for color, converted in ((None, [1]), ("ycbcr", [0, 1]), ("rgb", [])):
        for index, decoded in enumerate(image.decode_batch(files, device, color=color)):
            assert_close(
                decoded, to_rgb(YCC) if index in converted else YCC, index in converted, f"{color} {index}"
            )
    with pytest.raises(image.DecodeError, match="needs three components"):
        image.decode(htj2k(YCC[..., 0]), device, color="ycbcr")


def test_boxes_after_the_codestream_take_no_room_from_other_files(device):
    data = wrapped(htj2k(YCC), after=box(b"xml ", bytes(300_000)))
    for decoded in image.decode_batch([data, htj2k(YCC), data], device):
        assert_close(decoded, YCC)


def test_info_exposes_the_profile_and_the_other_boxes():
    profile = bytes(range(200))
    after = box(b"asoc", box(b"lbl ", b"gml") + box(b"xml ", b"<a/>")) + b"\0\0\1\0cut!"
    data = wrapped(
        htj2k(YCC), box(b"colr", b"\2\0\0" + profile), brand=b"jp2 ", before=box(b"uuid", b"u"), after=after
    )
    found = image.info(data)
    assert (found.container, found.colour_space, found.icc_profile) == ("jp2", "ICC", profile)
    assert [(each.type, each.data) for each in found.boxes] == [
        ("uuid", b"u"),
        ("lbl ", b"gml"),
        ("xml ", b"<a/>"),
    ]
    assert all(data[each.offset + 4 :].startswith(each.type.encode()) for each in found.boxes)
    assert_close(image.decode(data), YCC)
    assert (image.info(wrapped(htj2k(YCC), SYCC)).colour_space, image.info(htj2k(YCC)).colour_space) == (
        "sYCC",
        None,
    )
