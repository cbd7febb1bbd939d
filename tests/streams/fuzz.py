"""A mutation fuzzer. For a long run: `PYTHONPATH=tests python -m streams.fuzz zlib --cases 1000000`.

Each damaged stream must give what the format's reference decoder gives: the same bytes, or a DecodeError. The
module of `peers/` that has the name of a format's package supplies `seeds`, `reference` and `may_differ`.
"""

import argparse
import importlib
import random
from collections import Counter
from unittest import mock

from streams.inputs import results

from inbounds.batching import features
from inbounds.compression import DecodeError, Limits
from inbounds.compression.decompressor import CODECS

LIMITS = Limits(decoded_bytes=1 << 20)
BATCH = 2000
_EDGES = 0, 1, 2, 7, 8, 15, 16, 63, 64, 127, 128, 240, 254, 255


def peer_of(codec):
    return importlib.import_module("streams.peers." + CODECS[codec].partition(":")[0].split(".")[1])


def mutate(draw, seeds):
    """A seed with one to three edits, a third of which fall near its start or its end."""
    data = bytearray(draw.choice(seeds))
    for _ in range(draw.choice((1, 1, 1, 2, 3))):
        at = draw.randrange(len(data) + 1)
        at = draw.choice((at, at, at, at, at % 40, max(len(data) - 1 - at % 12, 0)))
        match draw.randrange(10):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + draw.randint(1, 9)]
            case 2:
                data[at:at] = draw.randbytes(draw.randint(1, 9))
            case 3:
                other = draw.choice(seeds)
                data[at:] = other[draw.choice((0, at, draw.randrange(len(other) + 1))) :]
            case 4:
                count = draw.randint(1, 8)
                data[at : at + count] = [draw.choice(_EDGES)] * count
            case 5:
                data[at : at + 1] = draw.randbytes(1)
            case _ if at < len(data):
                data[at] ^= 1 << draw.randrange(8)
    return bytes(data)


def fuzz(codec, cases, seed=0, device="cpu"):
    """Return how often each outcome occurred. The batches take turns to have sizes."""
    peer, draw, outcomes = peer_of(codec), random.Random(seed), Counter()
    seeds = peer.seeds(codec)
    for number, first in enumerate(range(0, cases, BATCH)):
        streams = [mutate(draw, seeds) for _ in range(min(BATCH, cases - first))]
        expected = [peer.reference(each, codec) for each in streams]
        sizes = [draw.randrange(4000) if each is None else len(each) for each in expected]
        sizes = None if (number + seed) % 2 else sizes
        found = results(streams, codec, device, sizes, limits=LIMITS)
        for stream, ours, theirs in zip(streams, found, expected, strict=True):
            if is_error := isinstance(ours, DecodeError):
                assert ours.cause and 0 <= ours.offset <= len(stream), (ours, stream.hex())
                if codec == "lzw" and not sizes and theirs is not None and ours.kind == "truncated":
                    theirs = None if not stream or peer.lacks_end_code(stream) else theirs
            agrees = theirs is None or len(theirs) > LIMITS.decoded_bytes if is_error else ours == theirs
            assert agrees or peer.may_differ(stream, codec, ours, theirs), (str(ours)[:99], stream.hex())
            outcomes[(ours.cause if is_error else "decoded") + " (unlike the peer)" * (not agrees)] += 1
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("codecs", nargs="*", default=CODECS)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gpu-kernels", action="store_true", help="run the GPU's kernels on the CPU")
    options = parser.parse_args()
    if options.gpu_kernels:
        mock.patch.object(features, "runs_warps", lambda device: True).start()
    for codec in options.codecs:
        print(codec, dict(fuzz(codec, options.cases, options.seed, options.device).most_common()), flush=True)
