"""Times `read_dicom` against reading and bare decoding, and `read_dicom` and `list_series` against pydicom.

The files are CT slices with 250 elements each, and are in the page cache.
"""

import functools
import shutil
from pathlib import Path
from typing import Any

import ct_slices
import numpy as np
import pydicom
from measure import command_line, median_seconds, report_each
from pydicom import encaps, uid

import inbounds as ib
from inbounds import image

INPUTS = Path(__file__).parent.parent / "build" / "benchmark_inputs"
SLICES, SIDE, SMALL_SIDE = 512, 512, 128
LISTED_SERIES, LISTED_SLICES, LISTED_SIDE = 50, 200, 96
PEER_SAMPLE = 5  # pydicom lists one file in so many, since its time is the same for each.
SYNTAXES = {
    "HTJ2K": uid.HTJ2KLossless,
    "Part 1": uid.JPEG2000Lossless,
    "uncompressed": uid.ExplicitVRLittleEndian,
}
RUNS = 9


def study(syntax: uid.UID, side: int, slices: int, series: int = 1) -> Path:
    """Write a folder with a subfolder for each series, once."""
    folder = INPUTS / f"ct_{syntax.keyword}_{side}_{series}x{slices}"
    if not folder.exists():
        shutil.rmtree(unfinished := folder.with_suffix(".part"), ignore_errors=True)
        frames = ct_slices.encode_slices(slices, side, syntax)
        for number in range(1, series + 1):
            ct_slices.write_series(unfinished / str(number), frames, side, syntax, number)
        unfinished.rename(folder)
    return folder


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/*.dcm"))


def check(volume: image.Volume) -> None:
    for number in range(0, len(volume), 16):
        expected = ct_slices.stored_values(volume.shape[1], number)
        assert np.array_equal(volume[number].numpy(), expected), "the volume is wrong"


def to_device(name: str, device: str, slices: int) -> dict[str, Any]:
    """An uncompressed series has nothing to decode, so its bare work is the upload of its samples."""
    folder = study(syntax := SYNTAXES[name], SIDE, slices)
    paths, read = files_in(folder), functools.partial(image.read_dicom, folder, device)
    check(volume := read())
    if syntax.is_compressed:
        frames = [next(encaps.generate_frames(pydicom.dcmread(path).PixelData)) for path in paths]
        bare = functools.partial(image.decode_batch, frames, device)
    else:
        bare = functools.partial(ib.to_device, np.array(volume), device)
    del volume
    ours, decoding = median_seconds(read, RUNS), median_seconds(bare, RUNS, warm_up=2)
    reading = median_seconds(lambda: [path.read_bytes() for path in paths], RUNS)
    return {
        "MB": sum(path.stat().st_size for path in paths) / 1e6,
        "ours ms": ours * 1e3,
        "reading ms": reading * 1e3,
        "bare ms": decoding * 1e3,
        "time over both": ours / (reading + decoding),
        "at most": 1.25,
    }


def against_pixel_array(slices: int) -> dict[str, Any]:
    paths = files_in(folder := study(uid.ExplicitVRLittleEndian, SMALL_SIDE, slices))
    volume = image.read_dicom(folder)
    assert np.array_equal(volume, [pydicom.dcmread(name).pixel_array for name, _ in volume.sources])
    ours = median_seconds(lambda: image.read_dicom(folder), RUNS)
    # pydicom has two ways to a file's pixels, and the peer is the quicker.
    readers = pydicom.pixels.pixel_array, lambda path: pydicom.dcmread(path).pixel_array
    theirs = min(median_seconds(lambda read=read: list(map(read, paths)), 3, 0) for read in readers)
    return {
        "ours ms": ours * 1e3,
        "pydicom ms": theirs * 1e3,
        "speed over pydicom": theirs / ours,
        "at least": 10,
    }


def listing(series: int) -> dict[str, Any]:
    paths = files_in(folder := study(uid.ExplicitVRLittleEndian, LISTED_SIDE, LISTED_SLICES, series))
    uids = {name: each.uid for each in image.list_series(folder) for name in each.files}
    sample = paths[::PEER_SAMPLE]

    def peer() -> list[str]:
        return [pydicom.dcmread(path, stop_before_pixels=True).SeriesInstanceUID for path in sample]

    assert len(uids) == len(paths) and peer() == [uids[str(path)] for path in sample], "the series are wrong"
    ours = median_seconds(lambda: image.list_series(folder), RUNS)
    theirs = median_seconds(peer, runs=1, warm_up=0) * len(paths) / len(sample)
    return {
        "ours ms": ours * 1e3,
        "pydicom ms": theirs * 1e3,
        "speed over pydicom": theirs / ours,
        "at least": 20,
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda", help="where the series of large slices are decoded")
    parser.add_argument("--scale", type=float, default=1.0, help="scales the number of files")
    options = parser.parse_args()
    slices, series = (max(round(each * options.scale), 2) for each in (SLICES, LISTED_SERIES))
    races = {
        f"read_dicom {name}": functools.partial(to_device, name, options.device, slices) for name in SYNTAXES
    }
    races["read_dicom small, cpu"] = functools.partial(against_pixel_array, slices)
    races["list_series"] = functools.partial(listing, series)
    report_each(races, options)


if __name__ == "__main__":
    main()
