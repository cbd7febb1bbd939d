"""Times patches of whole-slide images: a batch against our bare decoder, and one at a time against OpenSlide.

The slides are laid out as Aperio's are, and are in the page cache. Patches lie at random places.
A DICOM slide is timed against a TIFF file that has the same tiles.
"""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import openslide
import pydicom
import tifffile
from measure import command_line, median_seconds, report_each
from pictures import Picture
from PIL import Image
from pydicom import encaps, uid
from skimage import data

import inbounds as ib
from inbounds import image

INPUTS = Path(__file__).parent.parent / "build" / "benchmark_inputs"
PATCH, PATCHES = 224, 512
TILES_ACROSS, DISTINCT_TILES = 96, 64
TURNS = 15


def jpeg(tile: Picture, only_tables: bool = False, **options: Any) -> bytes:
    """A stream without its tables, or the tables alone."""
    Image.fromarray(tile).save(file := io.BytesIO(), "JPEG", streamtype=1 if only_tables else 2, **options)
    return file.getvalue()


class Kind(NamedTuple):
    tile: int
    encode: Callable[..., bytes]
    tags: dict[str, Any]


KINDS = {
    "jpeg ycbcr": Kind(
        256,
        functools.partial(jpeg, quality=80, subsampling="4:2:0"),
        {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)},
    ),
    "jpeg rgb": Kind(
        240,
        functools.partial(jpeg, quality=30, keep_rgb=True),
        {"compression": "jpeg", "photometric": "rgb", "compressionargs": {"outcolorspace": "rgb"}},
    ),
    "jpeg 2000": Kind(
        240,
        functools.partial(imagecodecs.jpeg2k_encode, level=38, codecformat="j2k", reversible=False),
        {"compression": 33005, "photometric": "rgb"},
    ),
}


def slide_path(name: str, scale: float) -> Path:
    """Write a slide, once. Its tiles are crops and turns of a stained section, each stored many times."""
    kind, across = KINDS[name], max(round(TILES_ACROSS * scale**0.5), 2)
    path = INPUTS / f"{name.replace(' ', '_')}_{across}.svs"
    if path.exists():
        return path
    random, tissue = np.random.default_rng(0), data.immunohistochemistry()
    corners = random.integers(len(tissue) - kind.tile, size=(DISTINCT_TILES, 2))
    crops = [np.rot90(tissue[y:, x:][: kind.tile, : kind.tile], y).copy() for y, x in corners]
    tiles = [bytes(kind.encode(crop)) for crop in crops]
    INPUTS.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        unfinished := path.with_suffix(".part"),
        (tiles[number] for number in random.integers(len(tiles), size=across * across)),
        shape=(across * kind.tile, across * kind.tile, 3),
        dtype=np.uint8,
        tile=(kind.tile, kind.tile),
        jpegtables=kind.encode(crops[0], only_tables=True) if kind.tags["compression"] == "jpeg" else None,
        description="Aperio Image Library v12.0.15\n|AppMag = 20|MPP = 0.4990",
        metadata=None,
        **kind.tags,
    )
    return unfinished.rename(path)


def dicom_and_tiff(name: str, table: str, scale: float) -> tuple[Path, Path]:
    """Write a slide's tiles, each with its own tables, as a DICOM slide and as a TIFF file, once."""
    source, kind = slide_path(name, scale), KINDS[name]
    folder, twin = source.with_suffix(f".{table}"), source.with_suffix(".tif")
    if (folder / "level.dcm").exists():
        return folder, twin
    with tifffile.TiffFile(source) as tiff:
        page, whole = tiff.pages.first, source.read_bytes()
        tables, side = page.jpegtables, page.imagewidth
        tiles = [
            whole[at : at + size] for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]
    tiles = [tables[:-2] + tile[2:] for tile in tiles] if tables else tiles
    layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (kind.tile, kind.tile)}
    tifffile.imwrite(twin, iter(tiles), metadata=None, **layout, **kind.tags)
    level = pydicom.Dataset()
    level.file_meta = pydicom.FileMetaDataset()
    level.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit if tables else uid.JPEG2000
    level.SOPClassUID, level.SOPInstanceUID = uid.VLWholeSlideMicroscopyImageStorage, "2.25.1"
    level.SeriesInstanceUID, level.DimensionOrganizationType = "2.25.2", "TILED_FULL"
    level.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    level.PhotometricInterpretation = {"jpeg ycbcr": "YBR_FULL_422", "jpeg rgb": "RGB"}.get(name, "YBR_ICT")
    level.SamplesPerPixel, level.BitsAllocated, level.BitsStored, level.NumberOfFrames = 3, 8, 8, len(tiles)
    level.Rows = level.Columns = kind.tile
    level.TotalPixelMatrixRows = level.TotalPixelMatrixColumns = side
    level.add_new("PixelData", "OB", encaps.encapsulate(tiles, has_bot=table == "basic"))
    folder.mkdir(exist_ok=True)
    level.save_as(unfinished := folder / ".part", enforce_file_format=True)
    unfinished.rename(folder / "level.dcm")
    return folder, twin


def random_patches(slide: image.Slide, scale: float) -> Picture:
    count = max(round(PATCHES * scale), 1)
    corners = np.random.default_rng(1).integers(slide.levels[0].height - PATCH, size=(count, 2))
    return np.hstack([corners, corners + PATCH])


def tiles_under(path: Path, patches: Picture) -> tuple[list[bytes], bytes | None]:
    """The streams of the tiles that the patches touch, and their shared tables."""
    with tifffile.TiffFile(path) as tiff, path.open("rb") as file:
        page, streams = tiff.pages.first, []
        rows, columns = ((patches[:, axis::2] - (0, 1)) // page.tilewidth for axis in (0, 1))
        for number in np.unique(rows[:, :, None] * page.chunked[1] + columns[:, None]):
            file.seek(page.dataoffsets[number])
            streams.append(file.read(page.databytecounts[number]))
        return streams, page.jpegtables


def open_peer(path: Path) -> Callable[[list[int]], Any]:
    """OpenSlide's reader of one patch, with no cache of tiles."""
    peer = openslide.OpenSlide(path)
    peer.set_cache(openslide.OpenSlideCache(0))
    return lambda patch: peer.read_region((patch[1], patch[0]), 0, (PATCH, PATCH))


def check(name: str, path: Path, patches: Picture, found: Any) -> None:
    read, tolerance = open_peer(path), int(name == "jpeg 2000")
    for patch, ours in zip(patches.tolist()[:32], found, strict=False):
        errors = np.asarray(read(patch))[..., :3].astype(int) - ours
        assert np.abs(errors).max() <= tolerance, "the pixels are not OpenSlide's"


def in_turns(works: list[Callable[[], object]], turns: int) -> list[float]:
    """Each work's median time. They take turns, so that a change of clock speed falls on all alike."""
    times = [[median_seconds(work, runs=1, warm_up=0) for work in works] for _ in range(2 + turns)]
    return np.median(times[2:], axis=0).tolist()


def batch(name: str, device: str, scale: float) -> dict[str, Any]:
    with image.open_tiff(path := slide_path(name, scale)) as slide:
        patches = random_patches(slide, scale)
        tiles, tables = tiles_under(path, patches)
        read = functools.partial(slide.read_regions, patches, device=device)
        check(name, path, patches, read(stack=True).numpy())
        color = "rgb" if name == "jpeg rgb" else None
        bare = functools.partial(image.decode_batch, tiles, device, tables=tables, color=color)
        stacked, listed, decoded = in_turns([functools.partial(read, stack=True), read, bare], TURNS)
    return {
        "tiles": len(tiles),
        "MB": sum(map(len, tiles)) / 1e6,
        "ours ms": stacked * 1e3,
        "as a list, ms": listed * 1e3,
        "bare ms": decoded * 1e3,
        "time over bare": stacked / decoded,
        "at most": 1.3,
    }


def dicom(name: str, table: str, device: str, scale: float) -> dict[str, Any]:
    """Time the patches of slides that are open, and then with the opening. `table` is "basic" or "empty"."""
    paths = dicom_and_tiff(name, table, scale)

    def open_and_read(path: Path) -> Any:
        with image.open_slide(path) as slide:
            return slide.read_regions(patches, device=device, stack=True)

    with image.open_slide(paths[0]) as ours, image.open_slide(paths[1]) as twin:
        patches = random_patches(twin, scale)
        reads = [
            functools.partial(each.read_regions, patches, device=device, stack=True) for each in (ours, twin)
        ]
        assert np.array_equal(*(read().numpy() for read in reads)), "the pixels are not the TIFF file's"
        as_dicom, as_tiff = in_turns(reads, TURNS)
    fresh = in_turns([functools.partial(open_and_read, path) for path in paths], TURNS // 3)
    return {
        "ours ms": as_dicom * 1e3,
        "TIFF ms": as_tiff * 1e3,
        "time over TIFF": as_dicom / as_tiff,
        "at most": 1.1,
        "opened anew, ms": fresh[0] * 1e3,
        "TIFF opened anew, ms": fresh[1] * 1e3,
    }


def one_at_a_time(name: str, scale: float) -> dict[str, Any]:
    with image.open_tiff(path := slide_path(name, scale)) as slide:
        patches, peer = random_patches(slide, scale)[: 8 if name == "jpeg 2000" else 64], open_peer(path)
        check(name, path, patches, map(slide.read_region, patches))

        def each(read: Callable[[list[int]], Any]) -> None:
            for patch in patches.tolist():
                read(patch)

        works = [functools.partial(each, read) for read in (slide.read_region, peer)]
        ours, theirs = in_turns(works, TURNS // 3)
        with ib.settings.override(cpu_threads=1):
            alone, beside = in_turns(works, TURNS // 3)
    return {
        "ours ms": ours / len(patches) * 1e3,
        "OpenSlide ms": theirs / len(patches) * 1e3,
        "speed over OpenSlide": theirs / ours,
        "on one core": beside / alone,
        "at least": 1.0,
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda", help="where the batches are decoded")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="scales the patches' number and slides' area"
    )
    options = parser.parse_args()
    races = {}
    for name in KINDS:
        races[f"slide {name}, batch"] = functools.partial(batch, name, options.device, options.scale)
        races[f"slide {name}, one patch"] = functools.partial(one_at_a_time, name, options.scale)
    for name, table in (("jpeg ycbcr", "basic"), ("jpeg ycbcr", "empty"), ("jpeg 2000", "basic")):
        race = functools.partial(dicom, name, table, options.device, options.scale)
        races[f"DICOM slide {name}, {table} offset table"] = race
    report_each(races, options)


if __name__ == "__main__":
    main()
