"""Compiles the decompressors' kernels ahead of their first use."""

from collections.abc import Iterable

import inbounds as ib
from inbounds.batching.validation import some_of
from inbounds.compression.api import decompress
from inbounds.compression.decompressor import CODECS

_MANY_STREAMS, _LONG_BYTES = 64, 2 << 20
"""A GPU has other kernels for a few streams, for many, and for one with a long input or output."""
_INNER_CODECS = {"blosc": ("zlib", "zstd")}


def warm(device: str = "cpu", codecs: Iterable[str] | None = None) -> None:
    """Compile the kernels that `decompress` needs on a device, so that the cache has them.

    `codecs` are names that `decompress` takes, by default all. Snappy inside Blosc is left to its first use.
    """
    from importlib import resources  # It would slow every import of this package.

    names = list(CODECS) if codecs is None else some_of("codecs", codecs, CODECS)
    names += [inner for name in names for inner in _INNER_CODECS.get(name, ())]
    for sample in resources.files("inbounds.compression").joinpath("samples").iterdir():
        if (codec := sample.name.partition(".")[0]) in names:
            data = sample.read_bytes()
            decompress([data], codec, device)
            decompress(ib.Slices(data, [0] * _MANY_STREAMS, [len(data)] * _MANY_STREAMS), codec, device)
            # Not every format may be repeated and padded, but the same kernels find that out.
            long = (data * _MANY_STREAMS).ljust(_LONG_BYTES, b"\0")
            decompress([long], codec, device, _LONG_BYTES, "return")
