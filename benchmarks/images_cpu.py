"""Races the codec on one CPU core against OpenJPH, OpenJPEG and libjpeg-turbo, and times it on all cores."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import imagecodecs
import numpy as np
from images import JOBS, LEVELS
from measure import command_line, is_wanted, median_seconds, report
from pictures import Picture, make_picture

import inbounds as ib
from inbounds import image

PICTURES = 8  # of tiles512, for each core
TURNS = 3
SCALING_TARGET = 10 / 16  # of the cores
# A peer's decoder, the format that we encode, and the target.
CODECS = {
    "htj2k lossless": (imagecodecs.htj2k_decode, "htj2k", 0.6),
    "htj2k lossy": (imagecodecs.htj2k_decode, None, 0.6),
    "part1 lossless": (functools.partial(imagecodecs.jpeg2k_decode, numthreads=1), "j2k", 1.0),
    "part1 lossy": (functools.partial(imagecodecs.jpeg2k_decode, numthreads=1), None, 1.0),
    "jpeg": (imagecodecs.jpeg8_decode, None, 0.4),
}


def race(
    ours: Callable[[list[Any]], Any], peer: Callable[[Any], Any], items: list[Any], target: float
) -> dict[str, Any]:
    cores, pixels = ib.settings.cpu_threads, len(items) * 512 * 512

    def on_one_core() -> Any:
        with ib.settings.override(cpu_threads=1):
            return ours(items)

    # In turns, so that a change of clock speed falls on all alike. The first turn is the warm-up.
    works = on_one_core, lambda: [peer(item) for item in items], lambda: ours(items * cores)
    turns = [[median_seconds(work, runs=1, warm_up=0) for work in works] for _ in range(1 + TURNS)]
    alone, theirs, together = np.median(turns[1:], axis=0).tolist()
    return {
        "ours Mpixel/s": pixels / alone / 1e6,
        "peer Mpixel/s": pixels / theirs / 1e6,
        "ratio": theirs / alone,
        "target": target,
        "all cores over one": cores * alone / together,
        "its target": SCALING_TARGET * cores,
    }


def rows(name: str, pictures: list[Picture], wants: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    (decode, format, target), job = CODECS[name], JOBS[name]
    if wants(label := f"cpu decode {name}"):
        files = [bytes(job.encode(picture)) for picture in pictures]
        for ours, file in zip(image.decode_batch(files), files, strict=True):
            errors = (ours - decode(file)).view(np.int8)  # imagecodecs lets OpenJPH's 256 wrap round to 0.
            assert np.abs(errors.astype(int)).max() <= job.tolerance, "the decoders disagree"
        yield {"row": label, **race(image.decode_batch, decode, files, target)}
    if format and wants(label := f"cpu encode {name}"):
        encode = functools.partial(image.encode_batch, format=format, levels=LEVELS)
        assert np.array_equal(decode(encode(pictures)[0]), pictures[0]), "the pixels are not the original's"
        yield {"row": label, **race(encode, job.encode, pictures, target)}


def main() -> None:
    options = command_line(__doc__).parse_args()
    pictures = [make_picture("tiles512", number) for number in range(PICTURES)]
    wants = functools.partial(is_wanted, options=options)
    report([row for name in CODECS for row in rows(name, pictures, wants)], options.json)


if __name__ == "__main__":
    main()
