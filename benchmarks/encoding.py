"""Races nvImageCodec at encoding, from device pixels to host bytes, and at transcoding."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import imagecodecs
import images
import numpy as np
from measure import command_line, median_seconds, report_each
from pictures import pictures

import inbounds as ib
from inbounds import image


@dataclass(frozen=True)
class Job:
    format: str
    peer_codec: str
    peer_parameters: Callable[[Any], Any]
    """From the peer's module."""
    check: Callable[[bytes, bytes, Any], None]
    """Takes our file, the peer's, and the picture."""
    options: dict[str, Any] = field(default_factory=dict)


def _lossless(nv: Any, is_ht: bool) -> Any:
    coding = nv.Jpeg2kEncodeParams(
        bitstream_type=nv.Jpeg2kBitstreamType.J2K,
        num_resolutions=images.LEVELS + 1,
        code_block_size=(64, 64),
        mct_mode=1,
        ht=is_ht,
    )
    return nv.EncodeParams(quality_type=nv.QualityType.LOSSLESS, jpeg2k_encode_params=coding)


def _both_exact(ours: bytes, theirs: bytes, picture: Any) -> None:
    assert image.info(ours).format == image.info(theirs).format, "the peer wrote another format"
    for file in (ours, theirs):
        pixels = imagecodecs.jpeg2k_decode(file, numthreads=8)
        assert np.array_equal(pixels, picture), "the pixels are not the original's"


def _baseline(nv: Any) -> Any:
    return nv.EncodeParams(
        quality_type=nv.QualityType.QUALITY,
        quality_value=90,
        chroma_subsampling=nv.ChromaSubsampling.CSS_420,
        jpeg_encode_params=nv.JpegEncodeParams(progressive=False, optimized_huffman=False),
    )


def _as_faithful(ours: bytes, theirs: bytes, picture: Any) -> None:
    errors = [
        np.mean((imagecodecs.jpeg8_decode(file) - picture.astype("f4")) ** 2) for file in (ours, theirs)
    ]
    assert 10 * np.log10(errors[0] / errors[1]) < 0.1, "our PSNR is below the peer's"


JOBS = {
    "htj2k lossless": Job("htj2k", "jpeg2k", functools.partial(_lossless, is_ht=True), _both_exact),
    "part1 lossless": Job("j2k", "jpeg2k", functools.partial(_lossless, is_ht=False), _both_exact),
    "jpeg": Job("jpeg", "jpeg", _baseline, _as_faithful, {"quality": 90, "subsampling": "420"}),
}
WORKLOADS = ("tiles512", "frames4k")
TRANSCODED = ("part1 lossless", "part1 lossy", "jpeg")
_CHECKED_PIXELS = 1 << 22


@functools.cache
def on_device(workload: str) -> list[Any]:
    """An allocation each, as a decoder or a camera would give them."""
    return [ib.to_device(picture, "cuda") for picture in pictures(workload)]


@functools.cache
def for_peer(workload: str) -> list[Any]:
    from nvidia import nvimgcodec as nv

    return nv.as_images(on_device(workload))


@functools.cache
def _encoder(threads: int, streams: int) -> Any:
    from nvidia import nvimgcodec as nv

    options = f":num_cuda_streams={streams}"
    return nv.Encoder(max_num_cpu_threads=threads, backends=images.gpu_backends(nv), options=options)


def peer(job: Job, threads: int, streams: int) -> Callable[[list[Any]], list[Any]]:
    from nvidia import nvimgcodec as nv

    encoder, parameters = _encoder(threads, streams), job.peer_parameters(nv)
    return lambda sources: encoder.encode(sources, job.peer_codec, params=parameters)


@functools.cache
def time_peer(name: str, workload: str) -> tuple[float, tuple[int, int]]:
    return images.best_setting(functools.partial(peer, JOBS[name]), for_peer(workload))


def figures(workload: str, files: list[bytes], ours: float, theirs: float) -> dict[str, Any]:
    pixels = sum(picture.shape[0] * picture.shape[1] for picture in pictures(workload))
    return {
        "bits/pixel": 8 * sum(map(len, files)) / pixels,
        "ours ms": 1e3 * ours,
        "ours Mpixel/s": pixels / ours / 1e6,
        "peer Mpixel/s": pixels / theirs / 1e6,
        "ratio": theirs / ours,
    }


def sample(workload: str) -> slice:
    """Some pictures from all over the batch, since OpenJPEG would take minutes to check them all."""
    every = pictures(workload)
    return slice(None, None, max(len(every) * every[0].shape[0] * every[0].shape[1] // _CHECKED_PIXELS, 1))


def race(name: str, workload: str) -> dict[str, Any]:
    job = JOBS[name]
    encode = functools.partial(image.encode_batch, on_device(workload), job.format, **job.options)
    files, theirs, some = encode(), peer(job, *images.PEER_SETTINGS[1])(for_peer(workload)), sample(workload)
    cases = zip(files[some], map(bytes, theirs[some]), pictures(workload)[some], strict=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda case: job.check(*case), cases))
    size = sum(map(len, files)) / sum(len(bytes(other)) for other in theirs)
    seconds, setting = time_peer(name, workload)
    row = figures(workload, files, median_seconds(encode, runs=7), seconds)
    return {**row, "size/peer's": size, "peer threads, streams": setting}


def race_transcoding(name: str, workload: str) -> dict[str, Any]:
    """The peer cannot transcode, so it decodes, through its faster interface, and then encodes losslessly."""
    sources, some = images.encoded(images.JOBS[name], workload), sample(workload)
    transcode = functools.partial(image.transcode_batch, sources, "htj2k", "cuda")
    files = transcode()
    for file, source in zip(files[some], sources[some], strict=True):
        assert np.array_equal(image.decode(file), image.decode(source)), "the pixels changed"
    decoding, _ = min(images.time_peers(images.JOBS[name], workload).values())
    theirs = decoding + time_peer("htj2k lossless", workload)[0]
    row = figures(workload, files, median_seconds(transcode, runs=7), theirs)
    return {**row, "size/source's": sum(map(len, files)) / sum(map(len, sources))}


def main() -> None:
    options = command_line(__doc__).parse_args()
    rows = [("encode", race, name, workload) for name in JOBS for workload in WORKLOADS]
    rows += [("transcode", race_transcoding, name, "tiles512") for name in TRANSCODED]
    report_each(
        {
            f"{verb} {name} {workload}": functools.partial(measure, name, workload)
            for verb, measure, name, workload in rows
        },
        options,
    )


if __name__ == "__main__":
    main()
