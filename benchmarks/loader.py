"""Races the loader against a DataLoader with Pillow workers, and against torchvision's JPEG decoder.

Each gives the same random crops of the same JPEG files, resized and normalised, as float16 on the device.
An epoch is timed from its start to its last batch, with no training step. The files are in the page cache.
In the rows with masks, each image has a PNG file of palette indices, which gets its crop and becomes int64.
"""

import functools
import gc
import io
import os
import statistics
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from images import JOBS, encoded
from measure import command_line, is_wanted, report
from pictures import Picture, pictures
from PIL import Image
from png_files import encoded as png_encoded
from tiles import mask_of

import inbounds as ib
from inbounds.plugins.torch import ImageLoader, RandomCrop, Shards

SIZE, MEAN, STD = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WORKERS = min(len(os.sched_getaffinity(0)), 32)  # A container may see all the cores of its host.
SHARD_REPEATS = 4  # The shard holds each file so often.
MAX_WRONG_MASK_SAMPLES = 0.002  # Pillow rounds either way where a centre lies between two samples.

Epoch = Callable[[], Iterable[tuple[torch.Tensor, ...]]]
"""It gives the images of each batch, and any masks."""


@dataclass
class Work:
    paths: list[Path]
    files: list[bytes]
    regions: dict[tuple[int, ...], list[int]]
    """The crop of an image of each (height, width)."""
    order: list[int]
    """Every contender's sampler. It is changed in place between epochs."""
    batch_size: int
    device: str

    @functools.cached_property
    def _affine(self) -> tuple[torch.Tensor, torch.Tensor]:
        mean, std = (torch.tensor(each, device=self.device)[:, None, None] for each in (MEAN, STD))
        return -mean / std, 1 / (255 * std)

    @functools.cached_property
    def masks(self) -> list[Path]:
        def write(path: Path, picture: Picture) -> Path:
            (path := path.with_suffix(".png")).write_bytes(png_encoded(mask_of(picture), bytes(range(24))))
            return path

        with ThreadPoolExecutor() as pool:
            return list(pool.map(write, self.paths, pictures("mixed")))

    @functools.cached_property
    def shard(self) -> Path:
        with tarfile.open(path := self.paths[0].with_suffix(".tar"), "w", format=tarfile.USTAR_FORMAT) as tar:
            for number, file in enumerate(self.files * SHARD_REPEATS):
                for extension, data in (("cls", b"%d" % number), ("jpg", file)):
                    (member := tarfile.TarInfo(f"{number:06}.{extension}")).size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        return path

    def normalised(self, samples: torch.Tensor) -> torch.Tensor:
        offsets, factors = self._affine
        return torch.addcmul(offsets, samples.float(), factors).half()


def our_loader(work: Work, files: Any, **options: Any) -> ImageLoader:
    return ImageLoader(
        files,
        batch_size=work.batch_size,
        size=SIZE,
        device=work.device,
        crop=lambda sizes, _: [work.regions[height, width] for height, width in sizes.tolist()],
        dtype=torch.float16,
        mean=MEAN,
        std=STD,
        **options,
    )


def ours(work: Work, in_memory: bool = False, has_masks: bool = False, **options: Any) -> Epoch:
    files, masks = work.files if in_memory else work.paths, work.masks if has_masks else None
    loader = our_loader(work, files, sampler=work.order, targets=masks, **options)
    return lambda: (batch[: 1 + has_masks] for batch in loader)


def ours_from_shards(work: Work, **options: Any) -> Epoch:
    """Each epoch has a new loader. A timed one names the shard as often as it needs, and shuffles."""

    def epoch() -> Iterator[tuple[torch.Tensor, ...]]:
        count = len(work.order)
        shards = [work.shard] * -(-count // (len(work.files) * SHARD_REPEATS))
        source = Shards(shards, label="cls", length=count)
        for batch in our_loader(work, source, shuffle=count != len(work.files), **options):
            yield batch[:1]

    return epoch


@dataclass
class PillowCrops:
    paths: list[Path]
    masks: list[Path] | None
    regions: dict[tuple[int, ...], list[int]]

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        image = self._resized(self.paths[index], Image.Resampling.BILINEAR)
        return [image, self._resized(self.masks[index], Image.Resampling.NEAREST)] if self.masks else [image]

    def _resized(self, path: Path, resampling: Image.Resampling) -> torch.Tensor:
        with Image.open(path) as picture:
            y0, x0, y1, x1 = self.regions[picture.height, picture.width]
            return torch.from_numpy(np.array(picture.crop((x0, y0, x1, y1)).resize((SIZE, SIZE), resampling)))


def pillow(work: Work, has_masks: bool = False) -> Epoch:
    """The quick way: the workers last, and send bytes, which are normalised on the device."""
    Image.preinit()
    gc.collect()  # A forked worker that collected a CUDA tensor would crash.
    loader = torch.utils.data.DataLoader(
        PillowCrops(work.paths, work.masks if has_masks else None, work.regions),
        work.batch_size,
        sampler=work.order,
        num_workers=WORKERS,
        pin_memory=work.device != "cpu",
        persistent_workers=True,
        timeout=30,
    )

    def epoch() -> Iterator[tuple[torch.Tensor, ...]]:
        for batch in loader:
            images, *masks = (each.to(work.device, non_blocking=True) for each in batch)
            yield work.normalised(images.permute(0, 3, 1, 2)), *(each.long() for each in masks)

    return epoch


def torchvision(work: Work) -> Epoch:
    """It decodes a batch in one call, but has no way to resize images of different sizes together."""
    from torchvision.io import ImageReadMode, decode_jpeg

    files = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in work.files]

    def resized(planes: torch.Tensor) -> torch.Tensor:
        y0, x0, y1, x1 = work.regions[tuple(planes.shape[1:])]
        crop = planes[None, :, y0:y1, x0:x1].float()
        return torch.nn.functional.interpolate(crop, (SIZE, SIZE), mode="bilinear", antialias=True)

    def epoch() -> Iterator[tuple[torch.Tensor, ...]]:
        for start in range(0, len(work.order), work.batch_size):
            batch = [files[index] for index in work.order[start : start + work.batch_size]]
            decoded = decode_jpeg(batch, mode=ImageReadMode.RGB, device=work.device)
            images = work.normalised(torch.cat([resized(planes) for planes in decoded]))
            synchronize(work.device)  # The next decode, on a stream of its own, may reuse this memory.
            yield (images,)

    return epoch


# With the most that a sample, and the mean sample, may differ from ours, in 8-bit levels. Pillow rounds after
# each axis of the resize, and nvJPEG upsamples chroma in another way.
CONTENDERS: dict[str, tuple[Callable[[Work], Epoch], float, float]] = {
    "inbounds, paths": (ours, 0, 0),
    "inbounds, bytes": (functools.partial(ours, in_memory=True), 0, 0),
    "inbounds, tar shards": (ours_from_shards, 0, 0),
    "inbounds, paths, masks": (functools.partial(ours, has_masks=True), 0, 0),
    f"DataLoader, paths, {WORKERS} Pillow workers": (pillow, 1.25, 0.5),
    f"DataLoader, paths, masks, {WORKERS} Pillow workers": (
        functools.partial(pillow, has_masks=True),
        1.25,
        0.5,
    ),
    "torchvision decode_jpeg, bytes": (torchvision, 255, 1.5),
}


def synchronize(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)


def first_pass(work: Work, epoch: Epoch) -> list[torch.Tensor]:
    """Each file once, in 8-bit levels less a constant, and any masks. It is also the warm-up."""
    work.order[:] = range(len(work.files))
    images, *masks = map(torch.cat, zip(*epoch(), strict=True))
    return [images.float() * 255 * torch.tensor(STD, device=work.device)[:, None, None], *masks]


def rates(work: Work, epochs: list[Epoch], count: int) -> list[float]:
    """The images a second of each, in turns: the median of up to nine epochs, or of two seconds of them."""
    work.order[:] = (np.random.default_rng(0).permutation(count) % len(work.files)).tolist()
    times: list[list[float]] = [[] for _ in epochs]
    while len(times[0]) < 9 and sum(times[0]) < 2:
        for epoch, own in zip(epochs, times, strict=True):
            synchronize(work.device)
            start = time.perf_counter()
            delivered = sum(len(batch[0]) for batch in epoch())
            synchronize(work.device)
            own.append(time.perf_counter() - start)
            assert delivered == count, "images went missing"
    return [count / statistics.median(own) for own in times]


def prepare(folder: Path, batch_size: int, device: str) -> Work:
    files, sizes = encoded(JOBS["jpeg"], "mixed"), [picture.shape[:2] for picture in pictures("mixed")]
    paths = [folder / f"{number}.jpg" for number in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    regions = RandomCrop()(np.array(sizes), np.random.default_rng(0)).tolist()
    return Work(paths, files, dict(zip(sizes, regions, strict=True)), [], batch_size, device)


def race(work: Work, names: list[str], count: int) -> list[dict[str, Any]]:
    """Our loaders are timed in turns, so that a busy host slows them alike. Each peer is timed alone."""
    reference, rows = first_pass(work, ours(work, has_masks=any("masks" in name for name in names))), []
    own = [name for name in names if name.startswith("inbounds")]
    for group in filter(None, [own, *([name] for name in names if name not in own)]):
        try:
            rows += race_in_turns(work, group, count, reference)
        except (ImportError, OSError, RuntimeError) as error:
            if group is own:
                raise
            print(f"{group[0]}: not measured: {error}")
            rows.append({"row": group[0], "not measured": type(error).__name__})
    return rows


def race_in_turns(
    work: Work, names: list[str], count: int, reference: list[torch.Tensor]
) -> list[dict[str, Any]]:
    """A DataLoader's workers end on return. Otherwise their deaths would be raised in the next contender."""
    epochs, rows = [CONTENDERS[name][0](work) for name in names], []
    differences = [difference(first_pass(work, epoch), reference) for epoch in epochs]
    for name, found, speed in zip(names, differences, rates(work, epochs, count), strict=True):
        _, most, mean = CONTENDERS[name]
        agrees = found["max difference"] <= most and found["mean difference"] <= mean
        agrees &= found.get("mask difference", 0) <= MAX_WRONG_MASK_SAMPLES
        rows.append({"row": name, "images/s": speed, **found, "agrees": agrees})
    return rows


def difference(tensors: list[torch.Tensor], reference: list[torch.Tensor]) -> dict[str, float]:
    error = (tensors[0] - reference[0]).abs()
    found = {"max difference": error.max().item(), "mean difference": error.mean().item()}
    if len(tensors) > 1:
        found["mask difference"] = (tensors[1] != reference[1]).float().mean().item()
    return found


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--images", type=int, help="in an epoch; by default, four batches for each core")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = prepare(Path(folder), options.batch_size, ib.device(options.device))
        names = [name for name in CONTENDERS if is_wanted(name, options)]
        rows = race(work, names, options.images or 4 * WORKERS * options.batch_size)
    for row in rows:
        if "images/s" in row and rows[0]["row"].startswith("inbounds"):
            row["first row's ratio"] = rows[0]["images/s"] / row["images/s"]
    report(rows, options.json)
    if not all(row.get("agrees", True) for row in rows):
        raise SystemExit("error: the loaders disagree")


if __name__ == "__main__":
    main()
