"""Converts a folder on a local Dask cluster, and sends its workers a kernel. Needs inbounds[dask]."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import inbounds as ib
from inbounds.plugins.dask import worker_device


@ib.kernel
def invert(out, pixels):
    y, x = ib.global_id(0), ib.global_id(1)
    out[y, x] = 255 - pixels[y, x]


def negative(path):
    """Runs on a worker, with that worker's own GPU if there is one."""
    pixels = ib.image.decode(path, worker_device())
    invert.forall(pixels.shape)(out := ib.empty(pixels.shape, np.uint8, worker_device()), pixels)
    return out.numpy()


def main(old, new):
    pictures = np.random.default_rng(0).integers(0, 256, (24, 96, 128), np.uint8)
    old.mkdir()
    for number, data in enumerate(ib.image.encode_batch(pictures, "j2k", container="file")):
        (old / f"{number:02}.jp2").write_bytes(data)

    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        command = ["inbounds", "transcode", old, new, "--scheduler", cluster.scheduler_address]
        subprocess.run([sys.executable, "-m", *command], check=True)
        with Client(cluster) as client:
            negatives = client.gather(client.map(negative, sorted(new.iterdir())))
            devices = set(client.run(worker_device).values())
    np.testing.assert_array_equal(negatives, 255 - pictures)
    print(f"converted and checked {len(pictures)} files on {' and '.join(sorted(devices))}")


if __name__ == "__main__":  # Each worker imports this file.
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "old"), Path(folder, "new"))
