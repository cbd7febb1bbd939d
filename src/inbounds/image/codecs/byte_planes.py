"""Joins samples that have a plane for each of their bytes, as in DICOM RLE and TIFF's predictor 3."""

import inbounds as ib


@ib.function
def join_byte_planes(samples: ib.Array, planes: ib.Array, thread: int, threads: int) -> None:
    """Fill unsigned samples from the rows of `planes`, which start with the most significant bytes.

    This is the share of one of so many threads.
    """
    rows = tuple(planes[k, : len(samples)] for k in range(samples.dtype.itemsize))
    for at in range(thread, len(samples), threads):
        value = samples.dtype(0)
        for row in rows:
            value = samples.dtype(value << 8 | row[at])
        samples[at] = value
