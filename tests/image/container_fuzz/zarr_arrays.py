"""zarr arrays with mutated metadata, shard indices and chunks are opened and read."""

import functools
import json
import random
import struct
import traceback

import numpy as np
import zarr
from image import editing, fuzz, jpegs, peers
from image.container_fuzz.common import LIMITS, near_or_edge, with_changed_bytes
from image.samples import picture
from zarr.core.buffer.cpu import Buffer

from inbounds import image
from inbounds.plugins.zarr import Htj2kCodec, configure

GROUP = 16

_METADATA = "zarr.json"
_VALUES = (None, True, -1, 0.5, 1e308, 10**30, "", "x", [], [1], {}, {"name": "bytes"})
_TYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint64", "float32", "complex64", "string")
_OPTIONS = ("step", "bpp", "psnr", "bits", "levels", "colour_transform", "planar", "resolutions", "level")
_HUGE = 1 << 14


def stored(pixels, chunks, serializer=None, compressors=None, **options):
    store, serializer = {}, serializer or Htj2kCodec(levels=2)
    zarr.create_array(
        store, data=pixels, chunks=chunks, serializer=serializer, compressors=compressors, **options
    )
    return {key: value.to_bytes() for key, value in sorted(store.items())}


@functools.cache
def sound_arrays():
    rgb, deep = picture(0, (10, 12, 3)), np.stack([picture(seed, (8, 12), 16) for seed in range(3)])
    unchecked = zarr.codecs.ShardingCodec(
        chunk_shape=(8, 8, 3), codecs=[Htj2kCodec(levels=2)], index_codecs=[zarr.codecs.BytesCodec()]
    )
    huge = stored(np.full((8, 8), 128, np.uint8), (8, 8))
    huge[_METADATA] = _made_huge(huge[_METADATA])
    huge["c/0/0"] = editing.patched(
        huge["c/0/0"], editing.SIZ, 6, struct.pack(">8I", *(_HUGE, _HUGE, 0, 0) * 2)
    )
    return [
        stored(rgb, (10, 8, 3)),
        stored(rgb, (10, 12, 3), Htj2kCodec(step=0.02, levels=2), fill_value=7),
        stored(rgb, (16, 8, 3), Htj2kCodec(step=0.02, levels=2)),  # Its chunks have fill masks.
        stored(rgb, (16, 8, 3), unchecked),
        stored(deep, (2, 8, 12)),
        stored(deep, (2, 8, 12), shards=(4, 8, 12)),
        stored(deep.astype(np.int32) >> 4, (3, 8, 12), Htj2kCodec(bits=16, levels=2)),
        stored(rgb.transpose(2, 0, 1), (3, 10, 12), filters=[zarr.codecs.TransposeCodec(order=(1, 2, 0))]),
        stored(rgb[..., 0] > 99, (10, 12), compressors=[zarr.codecs.Crc32cCodec()]),
        stored(rgb[0, :, 0], (8,)),
        huge,
    ]


def _made_huge(metadata):
    tree = json.loads(metadata)
    tree["shape"] = tree["chunk_grid"]["configuration"]["chunk_shape"] = [_HUGE, _HUGE]
    return json.dumps(tree).encode()


@functools.cache
def _other_chunks():
    rgb = picture(1, (10, 8, 3))
    return b"", jpegs.pillow(rgb), peers.part1(rgb), peers.htj2k(rgb[..., :2]), sound_arrays()[-1]["c/0/0"]


def _places_in(tree):
    for key, value in list(tree.items() if isinstance(tree, dict) else enumerate(tree)):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _places_in(value)


def _change_metadata(rng, tree):
    places = list(_places_in(tree))
    numbers = [(parent, key) for parent, key in places if type(parent[key]) is int and key != "zarr_format"]
    ours = [parent for parent, key in places if key == "name" and str(parent[key]).endswith("htj2k")]
    parent, key = rng.choice(places)
    match rng.randrange(10):
        case 0:
            del parent[key]
        case 1:
            parent[key] = rng.choice(_VALUES)
        case 2 | 3:
            tree["data_type"] = rng.choice(_TYPES)
        case 4 | 5 if ours:
            rng.choice(ours)["configuration"] = {rng.choice(_OPTIONS): rng.choice((*_VALUES, 1, 8, 12, 40))}
        case _ if numbers:
            parent, key = rng.choice(numbers)
            parent[key] = near_or_edge(rng, parent[key], rng.choice((16, 32, 64)))


def _changed_chunk(rng, data):
    """Mutate a chunk, or a shard, which ends with an offset and a length for each of its chunks."""
    at = data.find(b"\xff\x4f\xff\x51")
    match rng.randrange(8):
        case 0:
            return rng.choice(_other_chunks())
        case 1 | 2 if at >= 0:  # The size of the picture, and with it that of its one tile.
            sides = [near_or_edge(rng, 10, 32) for _ in range(2)]
            return data[: at + 8] + struct.pack(">8I", *(*sides, 0, 0) * 2) + data[at + 40 :]
        case 3 if len(data) > 32:
            at = len(data) - 8 * rng.randint(1, 4)
            number = near_or_edge(rng, int.from_bytes(data[at : at + 8], "little"), 64)
            return data[:at] + number.to_bytes(8, "little") + data[at + 8 :]
        case 4 | 5 if at == 0 and b"\xff\x93" in data:
            return fuzz.mutated(np.random.default_rng(rng.getrandbits(32)), data, data)
    return with_changed_bytes(rng, data)


def mutated(rng, sound):
    store, name = dict(sound), _METADATA if _METADATA in sound else ".zarray"
    tree = json.loads(store[name])
    for _ in range(rng.choice((1, 1, 1, 2, 2, 3))):
        if rng.random() < 0.4:
            _change_metadata(rng, tree)
            tree = json.loads(json.dumps(tree))  # So that no value is shared with a later case.
        else:
            key = rng.choice([key for key in store if key not in (name, ".zattrs")])
            store[key] = _changed_chunk(rng, store[key])
    return store | {name: json.dumps(tree).encode()}


def case(seed):
    """The contents of a store, and the generator that goes on to choose how it is read."""
    rng = random.Random(seed)
    return mutated(rng, rng.choice(sound_arrays())), rng


def check(seeds, folder):
    with configure(limits=LIMITS):
        return [read(*case(seed)) for seed in seeds]


def read(contents, rng):
    """zarr refuses bad metadata and shard indices itself, with errors of its own choice."""
    stage = "not opened"
    try:
        array = zarr.open_array({key: Buffer.from_bytes(data) for key, data in contents.items()}, mode="r")
        stage, spans = "not read", [range(min(side, 12)) for side in array.shape]
        selection = tuple(
            rng.choice((slice(0, len(span)), slice(1, len(span), 2), rng.choice(span))) if span else slice(0)
            for span in spans
        )
        pixels = array[selection]
    except image.DecodeError as error:
        return f"{stage}: {error.kind}"
    except Exception as error:
        is_ours = any(
            "/inbounds/plugins/" in frame.filename for frame in traceback.extract_tb(error.__traceback__)
        )
        if isinstance(error, MemoryError) or (is_ours and (stage, type(error)) != ("not opened", ValueError)):
            raise
        return f"{stage}: {type(error).__name__} from {'the codec' if is_ours else 'zarr'}"
    assert np.shape(pixels) == np.empty(list(map(len, spans)))[selection].shape, "the shape is wrong"
    return "pixels"
