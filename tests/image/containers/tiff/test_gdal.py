"""Files as GDAL writes them: with few bits, sparse tiles, masks and overviews."""

import pickle

import numpy as np
import pytest
from image.samples import host, picture
from image.tiffs import noise, same, written

from inbounds import image

rasterio = pytest.importorskip("rasterio")
pytest.importorskip("rasterio.shutil")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.moveaxis(picture(0, (70, 90, 3)), 2, 0)
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 32}


def created(path, bands, **options):
    count, height, width = bands.shape
    return rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **options)


def check_levels(path, device, count, masked=0):
    with image.open_tiff(path) as slide:
        assert len(slide.levels) == count
        for level in range(count):
            with rasterio.open(path, **({"overview_level": level - 1} if level else {})) as file:
                same(slide.read_region(None, level, device), np.moveaxis(file.read(), 0, 2).squeeze())
                if level < masked:
                    same(host(slide.mask.read_region(None, level, device)) > 0, file.read_masks(1) > 0)
        assert (slide.mask is None) == (not masked)


@pytest.mark.parametrize(
    ("dtype", "bits", "options"),
    [
        ("u1", 1, {"compress": "packbits", **TILED}),
        ("u1", 1, {"compress": "ccittfax4", "interleave": "band", **TILED}),
        ("u1", 7, {"interleave": "band"}),
        ("u2", 11, {"compress": "lzw", "endianness": "big", **TILED}),
        ("u4", 24, {}),
        ("u4", 31, {"compress": "deflate"}),
    ],
    ids=str,
)
def test_packed_samples(device, tmp_path, dtype, bits, options):
    bands = noise((2, 37, 45), dtype) >> 8 * np.dtype(dtype).itemsize - bits
    with created(tmp_path / "a.tif", bands, nbits=bits, **options) as file:
        file.write(bands)
    same(image.decode(tmp_path / "a.tif", device), np.moveaxis(bands, 0, 2))


@pytest.mark.parametrize(
    ("dtype", "nodata", "options"),
    [("f4", -3.4e38, TILED), ("i2", -9999, {"blockysize": 8}), ("u1", None, {"compress": "lzw", **TILED})],
    ids=str,
)
def test_sparse_tiles_at_every_level(device, tmp_path, dtype, nodata, options):
    bands = BANDS.astype(dtype)
    with created(tmp_path / "a.tif", bands, sparse_ok=True, nodata=nodata, **options) as file:
        file.write(bands[:, :20, :30], window=((33, 53), (34, 64)))
        file.build_overviews([2])
    check_levels(tmp_path / "a.tif", device, 2)


@pytest.mark.parametrize("is_internal", [True, False])
def test_masks_at_every_level(device, tmp_path, is_internal):
    path = tmp_path / "a.tif"
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), created(path, BANDS, **TILED) as file:
        file.write(BANDS)
        file.write_mask(BANDS[0] > np.median(BANDS[0]))
        file.build_overviews([2, 3, 8])
    check_levels(path, device, 4, 4)
    assert image.info(path).frames == 1
    with image.open_tiff(path) as slide:
        with slide.mask as mask:
            expected = mask.read_region()
        same(pickle.loads(pickle.dumps(slide.mask)).read_region(), expected)
        same(slide.read_region(), np.moveaxis(BANDS, 0, 2))
    if is_internal:
        rasterio.shutil.copy(path, tmp_path / "cog.tif", "COG", blocksize=32, compress="deflate")
        check_levels(tmp_path / "cog.tif", device, 4, 4)


def test_overviews_without_masks_take_pixels_of_a_larger_mask(device, tmp_path):
    valid = BANDS[0] > np.median(BANDS[0])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), created(path := tmp_path / "a.tif", BANDS) as file:
        file.write(BANDS)
        file.write_mask(valid)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as file:
        file.build_overviews([2, 3, 10])
    with image.open_tiff(path) as slide:
        mask = pickle.loads(pickle.dumps(slide.mask))
        for level, step in (1, 2), (2, 3), (3, 10):
            expected = valid[::step, ::step].astype("u1")
            same(mask.read_region(None, level, device), expected)
            found = mask.read_regions([(-1, 2, 3, 5)], level, device, stack=True, fill=9)
            same(found, np.pad(expected, ((1, 0), (0, 0)), constant_values=9)[None, :4, 2:5])


def test_overviews_in_a_file_beside(device, tmp_path):
    with created(path := tmp_path / "a.tif", BANDS) as file:
        file.write(BANDS)
    with rasterio.Env(TIFF_USE_OVR=True, COMPRESS_OVERVIEW="LZW"), rasterio.open(path, "r+") as file:
        file.build_overviews([2, 5])
    check_levels(path, device, 3)
    with pytest.raises(image.DecodeError, match="`level` chooses"):
        image.open_tiff(path).read_region((0, 0, 8, 8), 1, reduce=1)
    assert image.info(path).levels == 0
    for other in b"EHFA_HEADER_TAG", written(BANDS[0, ::2, ::2]), written(np.moveaxis(BANDS, 0, 2)[:9]):
        (tmp_path / "a.tif.ovr").write_bytes(other)
        check_levels(path, device, 1)


@pytest.mark.parametrize(("bits", "photometric"), [(1, "minisblack"), (1, "miniswhite"), (8, "miniswhite")])
def test_overviews_look_like_their_image(tmp_path, bits, photometric):
    bands = noise((1, 70, 90), "u1") >> 8 - bits
    with created(path := tmp_path / "a.tif", bands, nbits=bits, photometric=photometric) as file:
        file.write(bands)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    with image.open_tiff(path) as slide:
        same(slide.read_region(level=1), slide.read_region()[::2, ::2])


@pytest.mark.parametrize(
    "options",
    [
        {"interleave": "band", "compress": "deflate", **TILED},
        {"interleave": "band", "blockysize": 8},
        {"interleave": "pixel", "compress": "deflate", **TILED},
    ],
    ids=str,
)
def test_chosen_bands(device, tmp_path, options):
    bands = noise((5, 70, 90), "u2")
    with created(path := tmp_path / "a.tif", bands, **options) as file:
        file.write(bands)
    pixels = np.moveaxis(bands, 0, 2)
    padded = np.pad(pixels, ((3, 0), (0, 0), (0, 0)), constant_values=7)
    with image.open_tiff(path) as slide:
        for chosen in 3, [4, 0], (-1, 1, 1), range(5), np.array([2]):
            same(slide.read_region(None, 0, device, bands=chosen), pixels[..., chosen].squeeze())
            found = slide.read_regions([(-3, 5, 40, 50), (9, 9, 11, 70)], 0, device, fill=7, bands=chosen)
            same(found[0], padded[:43, 5:50, chosen].squeeze())
            same(found[1], pixels[9:11, 9:70, chosen].squeeze())
        same(slide.read_region((-1, 0, 0, 1), 0, device, fill=(8, 9), bands=[4, 0]), np.uint16([[[8, 9]]]))
        assert slide.read_regions([], 0, device, bands=1) == []
        for wrong, cause in (5, "no band 5"), ("red", "no band is named"), ([], "from 1 to 5"):
            with pytest.raises((IndexError, ValueError), match=cause):
                slide.read_region(bands=wrong)
