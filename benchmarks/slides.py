"""Times patches of whole-slide images: a batch against our bare decoder, and one at a time against OpenSlide.

The slides are laid out as Aperio's are, and are in the page cache. Patches lie at random places.
"""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import openslide
import tifffile
from measure import command_line, median_seconds, report_each
from pictures import Picture
from PIL import Image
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
    report_each(races, options)


if __name__ == "__main__":
    main()
