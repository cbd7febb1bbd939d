"""Tells a lossy zarr codec which chunks were merged with stored samples, which must not lose quality again.

zarr writes a batch in a task of its own. The task decodes the stored chunks that the write does not cover,
merges the new samples into them, and encodes the batch. Nothing else tells a codec of a partial write, so
`decode` leaves a note in the task's context and `encode` takes it.
"""

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from zarr.codecs import ShardingCodec

_stored: ContextVar[frozenset[int]] = ContextVar("stored", default=frozenset())
"""The places of the chunks that the store had, in the batch that this task last decoded."""
_in_merged_shard: ContextVar[bool] = ContextVar("in_merged_shard", default=False)
"""Whether this task encodes the chunks of a shard that was decoded whole and then merged with a write."""


def note_decoded(chunks: Iterable[Any]) -> None:
    """Record a batch that is being decoded, in which a chunk that is not stored is None."""
    _stored.set(frozenset(place for place, chunk in enumerate(chunks) if chunk is not None))


def take_merged(count: int) -> frozenset[int]:
    """The places of the merged chunks in the batch of `count` that is being encoded."""
    stored = _stored.get()
    _stored.set(frozenset())
    return frozenset(range(count)) if _in_merged_shard.get() else stored


def track_shards(is_lossy: Callable[[Any], bool]) -> None:
    """Make `ShardingCodec` pass the note on to a lossy codec inside it. Other shards are coded as before.

    Under a filter or a compressor, zarr decodes and encodes whole shards in tasks that share no context, and
    the inner codec is given old samples as if they were new. zarr has no hook for this, so its two public
    batch methods are wrapped.
    """
    decode, encode = ShardingCodec.decode, ShardingCodec.encode

    def holds_lossy(codec: Any) -> bool:
        return any(map(holds_lossy, codec.codecs)) if isinstance(codec, ShardingCodec) else is_lossy(codec)

    @functools.wraps(decode)
    async def decode_shards(self: Any, shards_and_specs: Iterable[tuple[Any, Any]]) -> Any:
        pairs = list(shards_and_specs)
        note_decoded(shard for shard, _ in pairs)
        return await decode(self, pairs)

    @functools.wraps(encode)
    async def encode_shards(self: Any, shards_and_specs: Iterable[tuple[Any, Any]]) -> Any:
        pairs = list(shards_and_specs)
        if not (merged := take_merged(len(pairs))) or not holds_lossy(self):
            return await encode(self, pairs)
        fresh = iter(await encode(self, [pair for place, pair in enumerate(pairs) if place not in merged]))
        token = _in_merged_shard.set(True)
        try:
            kept = iter(await encode(self, [pairs[place] for place in sorted(merged)]))
        finally:
            _in_merged_shard.reset(token)
        return [next(kept if place in merged else fresh) for place in range(len(pairs))]

    for name, method in (("decode", decode_shards), ("encode", encode_shards)):
        setattr(ShardingCodec, name, method)
