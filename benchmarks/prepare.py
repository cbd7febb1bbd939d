"""Makes the benchmarks' files and compiles their kernels, all at once, so that no later step waits."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import encoding
import images
from pictures import COUNTS, make_picture

import inbounds as ib
from inbounds import image

_LIBRARY_SHARES = 3


def make_files(workload: str) -> None:
    for job in images.JOBS.values():
        if workload in job.workloads:
            images.encoded(job, workload)


def compile_decoder(name: str, device: str) -> None:
    job = images.JOBS[name]
    for workload in {"tiles512", "grey16"} & set(job.workloads):
        files = [bytes(job.encode(make_picture(workload, 0)))]
        image.decode_batch(files, device)
        if workload == "tiles512":
            image.decode_tensor(files, device, **images.TENSOR)
            if device == "cuda" and name in encoding.TRANSCODED:
                image.transcode_batch(files, "htj2k", device)


def compile_encoder(name: str, device: str) -> None:
    job, picture = encoding.JOBS[name], make_picture("tiles512", 0)
    image.encode_batch([ib.to_device(picture, device) for _ in range(2)], job.format, **job.options)


def compile_library(share: int) -> None:
    from library import ROWS  # which imports torch

    for make in list(ROWS.values())[share::_LIBRARY_SHARES]:
        race = make()
        for work in (race.ours, *race.peers.values()):
            work()
    ib.synchronize()


def main() -> None:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        tasks = [pool.submit(make_files, workload) for workload in COUNTS]
        tasks += [pool.submit(compile_library, share) for share in range(_LIBRARY_SHARES)]
        for shared in [pool.submit(compile_decoder, name, "cuda") for name in ("htj2k lossless", "jpeg")]:
            shared.result()  # The others all need these two's host kernels.
        for device in ("cuda", "cpu"):
            tasks += [pool.submit(compile_decoder, name, device) for name in images.JOBS]
            tasks += [pool.submit(compile_encoder, name, device) for name in encoding.JOBS]
        for task in tasks:
            task.result()


if __name__ == "__main__":
    main()
