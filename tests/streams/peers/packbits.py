"""imagecodecs and a random packer as encoders, and imagecodecs as the reference decoder."""

import itertools
import random

import imagecodecs
from streams.inputs import originals


def compress(data):
    return imagecodecs.packbits_encode(data)


def packed_at_random(data, seed):
    """Packets of every length, with headers that stand for nothing between them."""
    draw, parts, at = random.Random(seed), [], 0
    while at < len(data):
        piece = data[at : at + draw.choice((1, 2, 3, 127, 128, draw.randint(1, 128)))]
        run = len(list(next(itertools.groupby(piece))[1]))
        if run > 1 and draw.random() < 0.8:
            parts.append(bytes([257 - run, piece[0]]))
            at += run
        else:
            parts.append(bytes([len(piece) - 1]) + piece)
            at += len(piece)
        parts.append(b"\x80" * draw.choice((0, 0, 0, 0, 1, 5)))
    return b"".join(parts)


def seeds(codec):
    data = originals(6, 48, 5000)
    streams = [compress(each) for each in data] + [packed_at_random(each, k) for k, each in enumerate(data)]
    return streams + [each + b"\0" for each in streams[:8]]


def reference(stream, codec):
    try:
        return bytes(imagecodecs.packbits_decode(stream, out=64 * len(stream)))
    except imagecodecs.PackbitsError:
        return None


def may_differ(stream, codec, ours, theirs):
    return False
