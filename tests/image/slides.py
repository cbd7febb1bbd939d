"""Pyramids whose tiles other codecs made."""

import io

import numpy as np
import tifffile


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
