"""Races the decoder against the faster of NVIDIA's two interfaces on batches with progressive JPEG files."""

import functools
import io
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import imagecodecs
import images
import numpy as np
from measure import command_line, median_seconds, report_each
from native_peer import ENGINES, GPU_HUFFMAN, HOST_HUFFMAN, NativePeer
from pictures import Picture, make_picture, pictures
from PIL import Image

from inbounds import image

QUALITY = 85


def encode(picture: Picture, progressive: bool) -> bytes:
    """libjpeg's usual ten scans, four of which refine AC coefficients."""
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=QUALITY, progressive=progressive)
    return file.getvalue()


def web_batch(one_in: int) -> tuple[list[Picture], list[bytes]]:
    """One file in `one_in` is progressive, or none if that is 0."""
    originals = pictures("web")
    kinds = [one_in > 0 and index % one_in == one_in // 2 for index in range(len(originals))]
    with ThreadPoolExecutor() as pool:
        return originals, list(pool.map(encode, originals, kinds))


def large_batch(others: int) -> tuple[list[Picture], list[bytes]]:
    """One progressive photograph of 12 Mpixel, after some baseline web photographs."""
    originals, files = (each[:others] for each in web_batch(0))
    large = make_picture("photograph", 0)
    return [*originals, large], [*files, encode(large, progressive=True)]


def race(make: Any, argument: int, backends: tuple[int, ...]) -> dict[str, Any]:
    (originals, files), job = make(argument), images.JOBS["jpeg"]
    native = NativePeer(files, originals, is_jpeg=True, backends=backends)
    peer = functools.partial(images.peer, job, host_huffman=GPU_HUFFMAN not in backends)
    peers = {"nvImageCodec": images.best_setting(peer, files)}
    peers["native"] = native.best()
    results = zip(files, image.decode_batch(files, "cuda"), peer(4, 4)(files), native.outputs, strict=True)
    for file, ours, theirs, natives in results:
        expected = imagecodecs.jpeg8_decode(file)
        assert np.array_equal(ours.numpy(), expected), "libjpeg disagrees"
        for pixels in np.array(theirs.cpu()), natives.numpy():
            assert np.abs(expected - pixels.astype(np.int16)).mean() < 3, "the decoders disagree"
    ours = median_seconds(lambda: image.decode_batch(files, "cuda"), runs=21, warm_up=3)
    fastest, setting = min(peers.values())
    times = {f"{name} ms": 1e3 * seconds for name, (seconds, _) in peers.items()}
    return {"ours ms": 1e3 * ours, **times, "peer's setting": setting, "ratio": fastest / ours}


def main() -> None:
    rows = {
        "web, none progressive": (web_batch, 0, (GPU_HUFFMAN, ENGINES)),
        "web, 1 in 16 progressive": (web_batch, 16, (GPU_HUFFMAN, HOST_HUFFMAN)),
        "web, all progressive": (web_batch, 1, (GPU_HUFFMAN, HOST_HUFFMAN)),
        # NVIDIA's Huffman decoding on the GPU takes seconds for such a file.
        "12 Mpixel progressive, alone": (large_batch, 0, (HOST_HUFFMAN,)),
        "12 Mpixel progressive, in a batch": (large_batch, 255, (HOST_HUFFMAN,)),
    }
    races = {name: functools.partial(race, *row) for name, row in rows.items()}
    report_each(races, command_line(__doc__).parse_args())


if __name__ == "__main__":
    main()
