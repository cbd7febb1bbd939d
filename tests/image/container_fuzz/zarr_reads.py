"""`plugins.zarr.read` is given arrays with mutated metadata, shard indices and chunks."""

import functools
import random
import warnings

import numcodecs
import numpy as np
import zarr
from image.container_fuzz import zarr_arrays
from image.container_fuzz.common import LIMITS
from image.samples import picture
from zarr.codecs import BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec
from zarr.core.buffer.cpu import Buffer

from inbounds import image
from inbounds.plugins.zarr import read

GROUP = 16


@functools.cache
def sound_arrays():
    def stored(chunks=(2, 4, 12), serializer="auto", **options):
        return zarr_arrays.stored(deep, chunks, serializer, **options)

    def shards(inner, *codecs, **options):
        return ShardingCodec(chunk_shape=inner, codecs=codecs, index_codecs=[BytesCodec()], **options)

    deep, plain = np.stack([picture(seed, (8, 12), 16) for seed in range(3)]), BytesCodec(endian="big")
    with warnings.catch_warnings(action="ignore"):
        return [
            stored(),
            stored(compressors="auto", filters=[TransposeCodec(order=(2, 0, 1))]),
            stored(compressors=[GzipCodec(), Crc32cCodec()], shards=(4, 8, 12)),
            stored(compressors=[GzipCodec(), zarr.codecs.ZstdCodec()]),
            stored((4, 8, 12), shards((2, 4, 6), plain, zarr.codecs.ZstdCodec())),
            stored((4, 8, 12), shards((2, 4, 6), BytesCodec(), index_location="start")),
            stored((4, 8, 12), shards((4, 4, 12), shards((2, 4, 6), plain))),
            stored(zarr_format=2, compressors=numcodecs.Blosc(), order="F"),
            stored(
                zarr_format=2,
                compressors=numcodecs.LZ4(),
                filters=[numcodecs.Delta("u2"), numcodecs.Shuffle(2)],
            ),
            zarr_arrays.stored(deep, (2, 8, 12), compressors="auto"),
        ]


def case(seed):
    """The contents of a store, and the generator that goes on to choose how it is read."""
    rng = random.Random(seed)
    return zarr_arrays.mutated(
        rng, rng.choice(rng.choice((sound_arrays,) * 2 + (zarr_arrays.sound_arrays,))())
    ), rng


def check(seeds, folder):
    return [outcome(*case(seed), folder / str(seed)) for seed in seeds]


def outcome(contents, rng, folder):
    """The array is read from a folder, and from memory if zarr opens it. Both must give the same."""
    for key, data in contents.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(data)
    try:
        array = zarr.open_array({key: Buffer.from_bytes(data) for key, data in contents.items()}, mode="r")
        ndim = array.ndim
    except Exception:  # zarr refuses bad metadata with errors of its own choice.
        array, ndim = None, 3
    selection = tuple(
        rng.choice((slice(12), slice(1, 12, 2), slice(2, 3), slice(-9, None))) for _ in range(ndim)
    )
    found = attempt(folder, selection)
    again = found if array is None else attempt(array, selection)
    if isinstance(found, str):  # A store does not tell a shard's size, by which a folder can refuse it.
        assert isinstance(again, str) or array.shards, f"it is {found} only in the folder"
    else:
        assert not isinstance(again, str) and found.tobytes() == again.tobytes(), "the two reads differ"
    return found if isinstance(found, str) else "pixels"


def attempt(array, selection):
    try:
        return read(array, selection, limits=LIMITS)
    except image.DecodeError as error:
        return error.kind
    except IndexError as error:
        if "the array has" not in str(error):
            raise
        return "it has fewer dimensions"
