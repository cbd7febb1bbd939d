"""Seeded data to compress, and comparisons of what `decompress` gives."""

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader, stage
from inbounds.compression import DecodeError, decompress
from inbounds.compression.chunk import StreamChunk, stream_table
from inbounds.compression.decompressor import decompressor_for

_WORDS = b"the quick brown fox jumps over a lazy dog and runs 0123456789 , . \n".split(b" ")


def _noise(random, size):
    return random.bytes(size)


def _text(random, size):
    return b" ".join(_WORDS[k] for k in random.integers(len(_WORDS), size=size // 2 + 1))[:size]


def _residuals(random, size):
    """Like a photograph after differencing: mostly literals, and short matches."""
    return random.laplace(0, random.uniform(0.3, 12), size).astype(np.int8).tobytes()


def _mask(random, size):
    """Rows of long runs, each nearly the same as the one before."""
    width = int(random.integers(40, 700))
    edges = random.integers(width, size=5) + random.integers(-1, 2, (size // width + 1, 5)).cumsum(axis=0)
    return (np.arange(width)[None, :, None] > edges[:, None]).sum(axis=2, dtype=np.uint8).tobytes()[:size]


def _periodic(random, size):
    period = random.bytes(int(random.choice([1, 1, 2, 3, 5, 7, 15, 16, 17, 31, 33, 300])))
    return (period * (size // len(period) + 1))[:size]


def _few_symbols(random, size):
    """Codes of equal length, which never synchronise."""
    return random.integers(1 << random.integers(1, 8), size=size, dtype=np.uint8).tobytes()


def _repeats(random, size):
    """Copies of earlier parts, at every distance and of every length."""
    data = bytearray(random.bytes(8))
    while len(data) < size:
        start, length = len(data) - int(len(data) ** random.random()), int(600 ** random.random())
        data += data[start : start + length] + random.bytes(int(random.integers(3)))
    return bytes(data[:size])


def _mixed(random, size):
    cuts = np.diff([0, *np.sort(random.integers(size + 1, size=4)), size])
    return b"".join(KINDS[random.integers(len(KINDS) - 1)](random, int(each)) for each in cuts)


KINDS = _noise, _text, _residuals, _mask, _periodic, _few_symbols, _repeats, _mixed


def originals(seed, count, max_size):
    """Data of each kind in turn. The sizes are spread from 0 to `max_size`, with most near the larger."""
    random = np.random.default_rng(seed)
    sizes = ((max_size + 1) ** np.sqrt(random.random(count))).astype(int) - 1
    return [KINDS[k % len(KINDS)](random, size) for k, size in enumerate(sizes.tolist())]


def results(streams, codec, device="cpu", sizes=None, **options):
    """Each stream's bytes, or its error."""
    found = decompress(streams, codec, device, sizes, "return", **options)
    return [each if isinstance(each, DecodeError) else each.numpy().tobytes() for each in found]


def assert_decompresses(streams, expected, codec, device):
    """It must do so with exact sizes, with generous ones and with none."""
    exact = [len(each) for each in expected]
    for sizes in exact, [size + 100 for size in exact], None:
        found = results(streams, codec, device, sizes)
        wrong = [(k, each) for k, each in enumerate(found) if each != expected[k]]
        assert not wrong, f"{len(wrong)} are wrong; the first is {str(wrong[0])[:200]}"


def raw_outcomes(streams, codec, device, capacities):
    """What containers see: the decoded bytes, the error code and its offset."""
    device = ib.device(device)
    uploader, (host, starts) = Uploader(device), stage(streams, device)
    table, size = stream_table(starts, np.array([len(each) for each in streams]), np.array(capacities))
    chunk = StreamChunk(uploader, host, uploader.send(host), table, ib.empty(size, np.uint8, device))
    decompressor_for(codec, device).decode(chunk)
    out, outcomes = (
        np.asarray(ib.to_device(each, "cpu")) for each in (chunk.arrays.out, chunk.arrays.outcomes)
    )
    rows = zip(table["out_start"], outcomes.tolist(), strict=True)
    return [(out[start : start + size].tobytes(), *error) for start, (size, *error) in rows]
