"""Assembles files from their code-blocks and their *skeletons*, which are files without packet bodies."""

import inbounds as ib
from inbounds.batching.record import Record


@ib.struct
class BodySplice(Record):
    """A run of code-block bytes that is inserted before byte `position` of a skeleton."""

    position: int
    source: int
    length: int


@ib.struct
class SpliceList:
    """Records a skeleton's splices in order. Splices that do not fit are only counted."""

    splices: ib.Array
    count: int = 0
    size: int = 0

    def add(self, splice: BodySplice) -> None:
        if self.count < len(self.splices):
            self.splices[self.count] = splice
        self.count += 1
        self.size += splice.length


@ib.struct
class FileSkeletons:
    """The skeletons of a chunk's files, and the splices that complete them."""

    data: ib.Array
    splices: ib.Array
    starts: ib.Array
    """Where each skeleton starts in `data` and in `splices`, and where the last one ends."""
    counts: ib.Array
    """How many bytes and splices each skeleton needs."""

    def buffers_of(self, index: int) -> tuple[ib.Array, ib.Array]:
        start, end = self.starts[index], self.starts[index + 1]
        return self.data[start[0] : end[0]], self.splices[start[1] : end[1]]


@ib.kernel
def assemble_files(files: ib.Ragged, skeletons: FileSkeletons, blocks: ib.Array, share: int) -> None:
    """Copy the skeletons and the packet bodies into the files.

    A thread takes `share` bytes of the files laid end to end, so that few threads fault in the same pages.
    """
    first = ib.global_id() * share
    for index in range(len(files)):
        file = files[index]
        if -share < first < len(file):
            (skeleton, splices), at, done = skeletons.buffers_of(index), ib.i64(0), ib.i64(0)
            for splice in splices[: skeletons.counts[index, 1]]:
                headers, body = skeleton[done : splice.position], blocks[splice.source :][: splice.length]
                if first <= at < first + share:
                    _copy(file[at:], headers)
                    _copy(file[at + len(headers) :], body)
                at, done = at + len(headers) + len(body), splice.position
            if first <= at < first + share:
                _copy(file[at:], skeleton[done : skeletons.counts[index, 0]])
        first -= len(file)


@ib.function
def _copy(destination: ib.Array, source: ib.Array) -> None:
    target = destination[: len(source)]
    for k in range(len(source)):
        target[k] = source[k]
