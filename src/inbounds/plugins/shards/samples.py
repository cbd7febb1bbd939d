"""Groups the members of a shard into samples, as WebDataset does: neighbours with one key belong together."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError, printable
from inbounds.plugins.shards.archives import Archive
from inbounds.plugins.shards.headers import UNWANTED
from inbounds.plugins.shards.members import Members, read_members
from inbounds.plugins.shards.table import Samples

_MAX_MEMBERS = 1 << 16
_MAX_LISTED, _MAX_EXAMINED = 8, 256  # These bound the extensions that a message names.


@dataclass
class Fields:
    """The members that are wanted of each sample."""

    extensions: tuple[tuple[str, ...], ...]
    """For each field, the extensions that it may have. The first that a sample has is taken."""
    has_number: bool
    """Whether the last field must be a decimal integer."""
    max_bytes: int

    @functools.cached_property
    def slots(self) -> dict[bytes, int]:
        """A number for each wanted extension."""
        distinct = dict.fromkeys(os.fsencode(each) for field in self.extensions for each in field)
        return {extension: number for number, extension in enumerate(distinct)}


def read_samples(archive: Archive, fields: Fields, pinned: bool = False) -> Iterator[Samples]:
    """Yield the samples of each part of a shard, and then raise a DecodeError if the rest cannot be read."""
    pending: list[Members] = []
    count, seen = 0, set[bytes]()
    try:
        for members, is_last in read_members(archive, fields.slots, fields.max_bytes, pinned):
            if pending and len(pending[0]) and len(members):
                members.records["continues"][0] = members.name(0)[0] == pending[0].name(0)[0]
            members = Members.joined([*pending, members])
            runs = _run_numbers(members)
            end = len(members) if is_last or not len(members) else int(runs.searchsorted(runs[-1]))
            samples, pending = _grouped(members[:end], runs[:end], fields), [members[end:]]
            if not (count := count + len(samples)) and len(seen) <= _MAX_LISTED:
                seen |= _extensions(members)
            yield samples
            if len(members) - end > _MAX_MEMBERS:
                raise DecodeError("unsupported", f"a sample has over {_MAX_MEMBERS:,} members", None)
    except DecodeError:
        for members in pending:  # If this sample is incomplete, the shard's error says why.
            samples = _grouped(members, _run_numbers(members), fields)
            yield samples[~samples.errors.astype(bool)]
        raise
    if seen and not count:
        cause = f"no member is named {_either(fields.extensions[0])}, but there are {_listed(seen)}"
        raise DecodeError("request", f"{cause}: choose one with `image`", None)


def _run_numbers(members: Members) -> ib.Array:
    """Number the runs of members that have one key."""
    return (~members.records["continues"]).cumsum()


def _extensions(members: Members) -> set[bytes]:
    return {members.name(row)[1] for row in range(min(len(members), _MAX_EXAMINED))}


def _grouped(members: Members, runs: ib.Array, fields: Fields) -> Samples:
    """Return a sample for each run of members that has a wanted one."""
    slots = fields.slots
    (wanted,) = (members.records["slot"] != UNWANTED).nonzero()
    is_first = np.diff(runs[wanted], prepend=-1) > 0
    firsts, rows = wanted[is_first], is_first.cumsum() - 1
    kept = runs[firsts]
    found, own_slots = np.full((len(slots), len(kept)), -1), members.records["slot"][wanted]
    found[own_slots, rows], present = wanted, np.bincount(own_slots).nonzero()[0].tolist()
    chosen = np.full((len(kept), len(fields.extensions)), -1)
    for column, extensions in zip(chosen.T, fields.extensions, strict=True):
        for slot in reversed([slots[os.fsencode(each)] for each in extensions]):
            if slot in present:
                np.copyto(column, found[slot], where=found[slot] >= 0)

    samples, records = Samples.blank(len(kept), len(fields.extensions)), members.records.take(chosen)
    samples.names, samples.name_starts = members.names[firsts], members.records["name"][firsts]
    samples.contents = members.buffers.take(chosen)
    samples.ranges[..., 0], samples.ranges[..., 1] = records["offset"], records["size"]
    samples.numbers[:] = records["number"][:, -1]
    faults: dict[str, ib.Array] = {
        "it has two members of one name": np.bincount(rows, minlength=len(kept)) > (found >= 0).sum(axis=0),
        "a member is a link: write the shard with `--dereference --hard-dereference`": records["is_link"],
        f"a member is too large: the limit is {fields.max_bytes:,} bytes": records["size"] > fields.max_bytes,
        "its label is not an integer": ~records["is_number"][:, -1] & fields.has_number,
    }
    for cause, is_faulty in reversed(faults.items()):
        if is_faulty.any():
            samples.errors[is_faulty.nonzero()[0]] = DecodeError("unsupported", cause, None)
    for row in set((chosen < 0).nonzero()[0].tolist()):
        own = _extensions(members[slice(*runs.searchsorted([kept[row], kept[row] + 1]))])
        lack = f"it has no member {_either(fields.extensions[chosen[row].argmin()])}, only {_listed(own)}"
        order = "the members of a sample must be neighbours, as `tar --sort=name` makes them"
        samples.errors[row] = DecodeError("request", f"{lack}; {order}", None)
    is_bad = samples.errors.astype(bool).nonzero()
    samples.contents[is_bad], samples.ranges[is_bad] = b"", 0
    return samples


def _either(extensions: tuple[str, ...]) -> str:
    return " or ".join(f"*.{each}" for each in extensions[:2]) + " or the like" * (len(extensions) > 2)


def _listed(extensions: set[bytes]) -> str:
    return ", ".join(f"*.{printable(os.fsdecode(each[:40]))}" for each in sorted(extensions)[:_MAX_LISTED])
