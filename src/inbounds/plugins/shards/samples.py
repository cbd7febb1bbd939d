"""Groups the members of a shard into samples, as WebDataset does: neighbours with one key belong together."""

import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError, printable
from inbounds.plugins.shards.archives import Archive
from inbounds.plugins.shards.members import UNWANTED, Members, read_members
from inbounds.plugins.shards.table import Samples

_MAX_MEMBERS = 1 << 16
_MAX_LISTED = 8


class Fields(NamedTuple):
    """The members that are wanted of each sample."""

    extensions: tuple[tuple[str, ...], ...]
    """For each field, the extensions that it may have. The first that a sample has is taken."""
    has_number: bool
    """Whether the last field must be a decimal integer."""
    max_bytes: int

    def slots(self) -> dict[bytes, int]:
        distinct = dict.fromkeys(os.fsencode(each) for field in self.extensions for each in field)
        return {extension: number for number, extension in enumerate(distinct)}


def read_samples(
    archive: Archive, fields: Fields, reads_contents: bool, stop: threading.Event
) -> Iterator[Samples]:
    """Yield the samples of a shard in order, and then raise a DecodeError if the rest cannot be read.

    The contents of a local, uncompressed shard are left in it.
    """
    pending: list[Members] = []
    count, seen = 0, set[bytes]()
    max_kept = fields.max_bytes if reads_contents and not archive.version else -1
    try:
        for members in read_members(archive, fields.slots(), max_kept):
            if stop.is_set():
                return
            if len(members := Members.joined([*pending, members])):
                last = int(_first_members(members).nonzero()[0][-1])
                pending = [members[last:]]
                seen.update(() if count or len(seen) > _MAX_LISTED else members.extensions.tolist())
                if len(samples := _grouped(members[:last], fields, archive)):
                    count += len(samples)
                    yield samples
                if len(members) - last > _MAX_MEMBERS:
                    raise DecodeError("unsupported", f"a sample has over {_MAX_MEMBERS:,} members", None)
    except DecodeError:
        for members in pending:  # If this sample is incomplete, the shard's error says why.
            samples = _grouped(members, fields, archive)
            yield samples[~samples.errors.astype(bool)]
        raise
    for members in pending:
        yield (samples := _grouped(members, fields, archive))
        if not count + len(samples):
            cause = f"no member is named {_either(fields.extensions[0])}, but there are {_listed(seen)}"
            raise DecodeError("request", f"{cause}: choose one with `image`", None)


def _first_members(members: Members) -> ib.Array:
    """Return whether each member starts a sample."""
    is_first = np.ones(len(members), bool)
    is_first[1:] = members.keys[1:] != members.keys[:-1]
    return is_first


def _grouped(members: Members, fields: Fields, archive: Archive) -> Samples:
    """Return a sample for each run of members that has a wanted one."""
    runs, slots = _first_members(members).cumsum(), fields.slots()
    (wanted,) = (members.slots != UNWANTED).nonzero()
    kept, firsts, rows = np.unique(runs[wanted], return_index=True, return_inverse=True)
    found = np.full((len(kept), len(slots)), -1)
    found[rows, members.slots[wanted]] = wanted
    chosen = np.full((len(kept), len(fields.extensions)), -1)
    for column, extensions in zip(chosen.T, fields.extensions, strict=True):
        candidates = found[:, [slots[os.fsencode(each)] for each in extensions]]
        column[:] = candidates[np.arange(len(kept)), (candidates >= 0).argmax(axis=1)]

    samples, records = Samples.blank(len(kept), len(fields.extensions)), members.records[chosen]
    samples.keys, samples.contents = members.keys[wanted[firsts]], members.contents[chosen]
    samples.ranges[..., 0], samples.ranges[..., 1] = records["offset"], records["size"]
    samples.numbers[:], samples.versions[:] = records["number"][:, -1], archive.version or 0
    faults: dict[str, ib.Array] = {
        "it has two members of one name": np.bincount(rows, minlength=len(kept)) > (found >= 0).sum(axis=1),
        "a member is a link: write the shard with `--dereference --hard-dereference`": records["is_link"],
        f"a member is too large: the limit is {fields.max_bytes:,} bytes": records["size"] > fields.max_bytes,
        "its label is not an integer": ~records["is_number"][:, -1] & fields.has_number,
    }
    for cause, is_faulty in reversed(faults.items()):
        samples.errors[is_faulty.nonzero()[0]] = DecodeError("unsupported", cause, None)
    for row in np.flatnonzero((chosen < 0).any(axis=1)).tolist():
        own = set(members.extensions[slice(*runs.searchsorted([kept[row], kept[row] + 1]))].tolist())
        lack = f"it has no member {_either(fields.extensions[chosen[row].argmin()])}, only {_listed(own)}"
        order = "the members of a sample must be neighbours, as `tar --sort=name` makes them"
        samples.errors[row] = DecodeError("request", f"{lack}; {order}", None)
    is_bad = samples.errors.astype(bool)
    samples.contents[is_bad], samples.ranges[is_bad], samples.versions[is_bad] = b"", 0, 0
    return samples


def _either(extensions: tuple[str, ...]) -> str:
    return " or ".join(f"*.{each}" for each in extensions[:2]) + " or the like" * (len(extensions) > 2)


def _listed(extensions: set[bytes]) -> str:
    return ", ".join(f"*.{printable(os.fsdecode(each[:40]))}" for each in sorted(extensions)[:_MAX_LISTED])
