"""How the time of the lossless formats grows with the batch and with one stream, and their scratch memory."""

import functools
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import imagecodecs
import numpy as np
from measure import command_line, median_seconds, report_each
from pictures import Picture
from tiles import filtered, tiles

import inbounds as ib
from inbounds import compression, image

BYTE_ENCODERS: dict[str, Callable[[bytes], bytes]] = {
    "zlib": functools.partial(imagecodecs.deflate_encode, level=1),
    "zstd": imagecodecs.zstd_encode,
    "lz4": imagecodecs.lz4f_encode,
    "blosc": imagecodecs.blosc_encode,
    "lzw": imagecodecs.lzw_encode,
    "packbits": imagecodecs.packbits_encode,
}
PICTURE_ENCODERS: dict[str, Callable[[Picture], bytes]] = {
    "png": functools.partial(imagecodecs.png_encode, level=1),
    "jpegls": imagecodecs.jpegls_encode,
}
_DISTINCT, _TILES_IN_STREAM = 8, 4


def encode(codec: str, picture: Picture) -> bytes:
    if codec in PICTURE_ENCODERS:
        return bytes(PICTURE_ENCODERS[codec](picture))
    return bytes(BYTE_ENCODERS[codec](filtered(picture)))


def decode(codec: str, streams: list[bytes], size: int, device: str) -> Sequence[Any]:
    if codec in PICTURE_ENCODERS:
        return image.decode_batch(streams, device)
    return compression.decompress(streams, codec, device, size)


def time_ratio(small: Callable[[], object], large: Callable[[], object]) -> float:
    """The jobs take turns, and the small one is timed ten times in a row, so both meet the same load."""

    def ten_small() -> None:
        for _ in range(10):
            small()
            ib.synchronize()

    small()
    return statistics.median(
        10 * median_seconds(large, 1, warm_up=0) / median_seconds(ten_small, 1, warm_up=0) for _ in range(3)
    )


def growth(codec: str, count: int, device: str) -> dict[str, Any]:
    distinct = tiles("photo512")[:_DISTINCT]
    short, long = np.vstack(distinct[:_TILES_IN_STREAM]), np.vstack(distinct[:_TILES_IN_STREAM] * 10)
    with ThreadPoolExecutor() as pool:
        long_stream, short_stream, *streams = pool.map(
            functools.partial(encode, codec), [long, short, *distinct]
        )
    batch, row = streams * (count // _DISTINCT), {}
    jobs = {
        "batch": ((batch, distinct[-1]), (batch * 10, distinct[-1])),
        "stream": (([short_stream], short), ([long_stream], long)),
    }
    for name, pair in jobs.items():
        small, large = (
            functools.partial(decode, codec, inputs, last.nbytes, device) for inputs, last in pair
        )
        for work, (_, last) in zip((small, large), pair, strict=True):
            ib.release_memory()
            expected = last.tobytes() if codec in PICTURE_ENCODERS else filtered(last)
            assert work()[-1].numpy().tobytes() == expected, "the result is wrong"
        row[f"{name}: time of 10 over 1"] = time_ratio(small, large)
        if device != "cpu":  # The pool keeps the most that it has needed.
            inputs, last = pair[1]
            scratch = ib.memory_usage(device).reserved - len(inputs) * last.nbytes
            row[f"{name}: GiB of scratch"] = scratch / 2**30
    return row


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiles", type=int, default=512, help="in the smaller batch")
    options = parser.parse_args()
    names = *BYTE_ENCODERS, *PICTURE_ENCODERS
    report_each(
        {name: functools.partial(growth, name, options.tiles, options.device) for name in names}, options
    )


if __name__ == "__main__":
    main()
