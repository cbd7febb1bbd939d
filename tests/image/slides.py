"""Pyramids whose tiles other codecs made."""

import base64
import io
import zlib

import numpy as np
import pytest
import tifffile
from image.samples import host

from inbounds import image


def tiles_of(pixels, tile, encode, pad=True):
    for y in range(0, pixels.shape[0], tile[0]):
        for x in range(0, pixels.shape[1], tile[1]):
            part = pixels[y : y + tile[0], x : x + tile[1]]
            widths = [(0, tile[0] - part.shape[0]), (0, tile[1] - part.shape[1]), (0, 0)][: part.ndim]
            yield encode(np.pad(part, widths, "edge") if pad else part)


def pyramid(levels, compression, encode=None, tile=(32, 48), pad=True, edit=list, **options):
    """The bytes of a TIFF file. Without `encode`, tifffile encodes the tiles. `edit` may change them."""
    file = io.BytesIO()
    options = {"photometric": "rgb" if levels[0].ndim == 3 else "minisblack", "metadata": None, **options}
    with tifffile.TiffWriter(file) as writer:
        for number, pixels in enumerate(levels):
            data = iter(edit(list(tiles_of(pixels, tile, encode, pad)))) if encode else pixels
            place = {"subfiletype": 1} if number else {"subifds": len(levels) - 1}
            nature = {"shape": pixels.shape, "dtype": pixels.dtype, "tile": tile, "compression": compression}
            writer.write(data, **nature, **place, **options)
    return file.getvalue()


def expected(data, level=0, series=0):
    return tifffile.imread(io.BytesIO(data) if isinstance(data, bytes) else data, series=series, level=level)


def random_regions(seed, shape, count, margin=0):
    rng, (height, width) = np.random.default_rng(seed), shape[:2]
    ys, xs = (
        np.sort([rng.choice(side + 1 + 2 * margin, 2, replace=False) - margin for _ in range(count)])
        for side in (height, width)
    )
    return np.stack([ys[:, 0], xs[:, 0], ys[:, 1], xs[:, 1]], axis=1)


def retagged(data, page=0, **tags):
    """With other values for some tags of a directory."""
    with tifffile.TiffFile(file := io.BytesIO(data), mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages[page].tags[name].overwrite(value)
    return file.getvalue()


def chained(*directories):
    """A JPEG file with a directory for each pair of pixels and options, and no SubIFDs."""
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for pixels, options in directories:
            writer.write(pixels, **{"tile": (32, 32), "compression": "jpeg", "metadata": None, **options})
    return file.getvalue()


def subsampled_planes(pixels, factors, tile, encode, compression=34712, pad=True):
    """A YCbCr file whose chroma planes are smaller by (down, across), and its planes at the full size."""
    (down, across), (height, width) = factors, pixels.shape[:2]
    chroma = [pixels[::down, ::across, plane] for plane in (1, 2)]
    tiles = list(tiles_of(pixels[..., 0], tile, encode, pad))
    for plane in chroma:
        tiles += tiles_of(plane, (tile[0] // down, tile[1] // across), encode, pad)
    layout = {"shape": (3, height, width), "dtype": pixels.dtype, "tile": tile, "planarconfig": "separate"}
    # tifffile writes no such file, so the subsampling is given a spare tag, which is then renumbered.
    options = {"photometric": "rgb", "metadata": None, "extratags": [(529, 3, 2, (across, down), False)]}
    tifffile.imwrite(file := io.BytesIO(), iter(tiles), compression=compression, **layout, **options)
    data = retagged(file.getvalue(), PhotometricInterpretation=6)
    at = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags[529].offset
    full = [plane.repeat(down, 0).repeat(across, 1)[:height, :width] for plane in chroma]
    return data[:at] + (530).to_bytes(2, "little") + data[at + 2 :], np.dstack([pixels[..., 0], *full])


def philips(pixels, downsamples=(1, 2, 4), extra_padding=0, label=b"", macro=None, edit=list):
    """A Philips slide, whose levels are padded to whole tiles. `label` is a JPEG file for its XML."""

    def attribute(name, value):
        return f'<Attribute Name="{name}">{value}</Attribute>'

    def objects(name, kind, bodies):
        items = "".join(f'<DataObject ObjectType="{kind}">{each}</DataObject>' for each in bodies)
        return attribute(name, f"<Array>{items}</Array>")

    spacings = [
        attribute("DICOM_PIXEL_SPACING", f'"{0.00025 * n:.6f}" "{0.00024 * n:.6f}"') for n in downsamples
    ]
    images = [
        attribute("PIM_DP_IMAGE_TYPE", "WSI")
        + attribute("DICOM_DERIVATION_DESCRIPTION", "tiff-useBigTIFF=1-levels=40,20,10-q80")
        + spacings[0]
        + objects("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    ]
    if label:
        data = attribute("PIM_DP_IMAGE_DATA", base64.b64encode(label).decode())
        images.append(attribute("PIM_DP_IMAGE_TYPE", "LABELIMAGE") + data)
    body = attribute("DICOM_MANUFACTURER", "PHILIPS") + objects(
        "PIM_DP_SCANNED_IMAGES", "DPScannedImage", images
    )
    text = f'<?xml version="1.0" encoding="UTF-8" ?><DataObject ObjectType="DPUfsImport">{body}</DataObject>'
    common = {"software": "Philips DP v1.0", "metadata": None, "photometric": "rgb", "compression": "zlib"}
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for n in downsamples:
            level = pixels[::n, ::n]
            widths = [(0, -side % 32 + 32 * extra_padding * (n > 1)) for side in level.shape[:2]]
            level = np.pad(level, [*widths, (0, 0)])
            tiles = iter(edit(list(tiles_of(level, (32, 32), lambda tile: zlib.compress(tile.tobytes())))))
            role = {"subfiletype": 1} if n > 1 else {"description": text}
            writer.write(tiles, shape=level.shape, dtype=level.dtype, tile=(32, 32), **role, **common)
        if macro is not None:
            writer.write(macro, description="Macro -offset=(0,0)", subfiletype=1, **common)
    return file.getvalue()


def assert_equals_openslide(path, device="cpu"):
    """Compare the levels, the pixels, the associated images and every property that OpenSlide gives."""
    with pytest.importorskip("openslide").OpenSlide(path) as peer, image.open_slide(path) as slide:
        assert [(level.width, level.height) for level in slide.levels] == list(peer.level_dimensions)
        for number, size in enumerate(peer.level_dimensions):
            theirs = np.asarray(peer.read_region((0, 0), number, size))[..., :3]
            np.testing.assert_array_equal(host(slide.read_region(None, number, device)), theirs, strict=True)
        assert list(slide.associated_images) == sorted(peer.associated_images)
        for name, theirs in peer.associated_images.items():
            np.testing.assert_array_equal(slide.associated_images[name], np.asarray(theirs)[..., :3])
        expected = {name: text for name, text in peer.properties.items() if name != "openslide.quickhash-1"}
        assert {name: slide.properties.get(name) for name in expected} == expected
