"""`reduce`, `layers`, `region`, `partial` and `out`."""

import itertools

import numpy as np
import pytest
from image import editing
from image.peers import htj2k, opj_compress, opj_decompress
from image.samples import assert_close, assert_planes, host, picture

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.core.batch import parse_headers

PIXELS = picture(1, (150, 203, 3))
OPTIONS = (
    "-n 4 -b 16,16",
    "-n 4 -b 8,32 -I -d 7,3 -t 64,77 -r 30,10,4 -p RPCL -c [32,32] -PLT",
    "-n 4 -d 1,2 -t 51,40 -r 30,10,1 -p RLCP -TP R -PLT -SOP",
)


@pytest.mark.parametrize("options", OPTIONS)
def test_reductions_and_layers_match_openjpeg(device, options):
    data = opj_compress(PIXELS, options)
    for reduce, layers in itertools.product(range(4), (1, 2, 9)):
        expected = opj_decompress(data, f"-r {reduce} -l {layers}")
        decoded = image.decode_components(data, device, reduce, layers=layers)
        assert_planes(decoded, expected, "-I" in options, f"reduce {reduce}, layers {layers}")
        assert_close(image.decode(data, device, reduce, layers=layers), np.dstack(expected), "-I" in options)


def test_reductions_of_htj2k_match_openjpeg(device):
    data = htj2k(PIXELS, levels=4, tile=(100, 64))
    for reduce in range(4):
        assert_close(image.decode(data, device, reduce), np.dstack(opj_decompress(data, f"-r {reduce}")))


def subsampled():
    sampling = [(1, 1), (2, 3), (4, 1)]
    planes = [picture(k, (150 // dy, 204 // dx)) for k, (dx, dy) in enumerate(sampling)]
    return opj_compress(planes, "-n 4 -mct 0 -t 67,59 -b 8,8", size=(204, 150), sampling=sampling)


@pytest.mark.parametrize("kind", [*OPTIONS, "ht", "lossy ht", "subsampled"])
def test_a_region_is_the_crop_of_the_whole_at_any_reduction(any_config, kind):
    data = opj_compress(PIXELS, kind) if kind in OPTIONS else subsampled() if kind == "subsampled" else None
    data = data or htj2k(PIXELS, kind == "ht", levels=4)
    (left, top), rng = image.info(data).origin, np.random.default_rng(len(kind))
    for reduce in range(4):
        whole, step = host(image.decode(data, any_config, reduce)), 1 << reduce
        corners = rng.integers(0, (150 - step, 203 - step), (10, 2))
        ends = np.minimum(corners + step + rng.integers(0, rng.choice([3, 40, 200], (10, 2))), (150, 203))
        regions = np.hstack([corners, ends])
        parts = image.decode_batch([data] * len(regions), any_config, reduce=reduce, regions=regions)
        for region, part in zip(regions, parts, strict=True):
            origin = np.array([top, left, top, left])
            y0, x0, y1, x1 = -origin // step - -(origin + region) // step
            assert_close(part, whole[y0:y1, x0:x1], note=f"{region} at {reduce}")


def test_a_region_of_planes(device):
    wholes = image.decode_components(data := subsampled())
    expected = wholes[0][31:77, 10:133], wholes[1][11:26, 5:67], wholes[2][31:77, 3:34]
    assert_planes(image.decode_components(data, device, region=(31, 10, 77, 133)), expected)


def test_a_window_of_a_large_image_takes_few_of_its_code_blocks(device):
    pixels = np.tile(picture(2, (500, 500)) >> 6, (20, 20))
    data, region = htj2k(pixels, levels=5), (4321, 5678, 4833, 6190)
    part, whole = (
        parse_headers([data], device, image.Limits(), regions=each).decoders[0].section_sizes[0]
        for each in (region, None)
    )
    assert part[Section.BLOCKS] < 0.02 * whole[Section.BLOCKS]
    assert part[Section.COEFFICIENTS] < 0.02 * whole[Section.COEFFICIENTS]
    assert_close(image.decode(data, device, region=region), pixels[4321:4833, 5678:6190])


def test_packets_that_are_not_wanted_are_skipped_by_their_lengths():
    data = opj_compress(PIXELS, "-n 3 -p CPRL -PLT -SOP")
    finest = editing.packets_of(data)[2]
    spoilt = data.replace(finest, b"\xff" * len(finest))
    assert_close(image.decode(spoilt, reduce=1), image.decode(data, reduce=1))
    with pytest.raises(image.DecodeError, match="packet"):
        image.decode(spoilt)


@pytest.mark.parametrize("kind", ["layers", "tiles", "ht", "ppt"])
def test_a_cut_file_gives_a_better_picture_the_more_of_it_there_is(device, kind):
    options = {"layers": "-r 40,20,10,5,1", "tiles": "-t 64,64", "ppt": "-SOP -EPH"}.get(kind)
    data = opj_compress(PIXELS, options) if options else editing.wrapped(htj2k(PIXELS))
    data = editing.with_packed_headers(data, editing.PPT) if kind == "ppt" else data
    sizes = [*range(editing.find(data, editing.SOT) + 2, 700), *range(700, len(data), 997), len(data) - 1]
    decoded = image.decode_batch([data[:size] for size in sizes], device, partial=True)
    errors = [np.square(host(pixels) - PIXELS.astype(float)).mean() for pixels in decoded]
    assert errors[0] == np.square(128.0 - PIXELS).mean()
    assert all(later <= 1.1 * earlier for earlier, later in itertools.pairwise(errors))
    assert len(set(errors)) > 8
    assert errors[-1] == 0


def test_a_cut_file_gives_its_whole_layers(device):
    data = opj_compress(PIXELS, "-n 3 -r 20,5,1 -SOP")
    cut = data[: data.index(editing.packets_of(data)[18])]
    assert_close(image.decode(cut, device, partial=True), image.decode(data, layers=2))
    with pytest.raises(image.DecodeError, match="inside a header"):
        image.decode(data[:60], device, partial=True)


def test_out_may_be_a_view(device):
    data, canvas = htj2k(PIXELS), ib.zeros((200, 300, 3), np.uint8, device)
    out = canvas[20:170, 50:253]
    assert image.decode(data, device, out=out) is out
    assert_close(canvas, np.pad(PIXELS, ((20, 30), (50, 47), (0, 0))))
    with pytest.raises(
        ValueError, match=r"out must be uint8 of shape \(75, 102, 3\), not uint8 of shape \(150"
    ):
        image.decode(data, device, reduce=1, out=out)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reduce": 7}, image.DecodeError, "more than the image's decomposition levels"),
        ({"reduce": -1}, ValueError, "reduce must be at least 0"),
        ({"reduce": 1.5}, TypeError, "reduce must be an integer"),
        ({"layers": 0}, ValueError, "layers must be at least 1"),
        ({"region": (0, 0, 151, 10)}, image.DecodeError, "not inside the image"),
        ({"region": (5, 5, 5, 9)}, ValueError, "0 <= y0 < y1"),
        ({"region": (0, 0, 5)}, ValueError, "four integers"),
        ({"region": (1, 1, 2, 2), "reduce": 2}, image.DecodeError, "no pixel"),
        ({"color": "cmyk"}, ValueError, 'color must be None or "rgb" or "ycbcr"'),
        ({"limits": 5}, TypeError, "image.Limits"),
    ],
)
def test_requests_that_cannot_be_met(options, error, message):
    with pytest.raises(error, match=message):
        image.decode(htj2k(PIXELS), **options)
