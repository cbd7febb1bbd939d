"""Recodes Part 1 files to HTJ2K block by block. The quantisation indices stay just as they are."""

from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import split_into_chunks
from inbounds.batching.scheduler import ChunkTask
from inbounds.image.codecs.jpeg2000 import descriptors
from inbounds.image.codecs.jpeg2000.chunk import Jpeg2000Chunk
from inbounds.image.codecs.jpeg2000.decoder import Jpeg2000Decoder
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.encoder.block_coder import BlockCoder
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import TaskTotal
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import ChunkLayout
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.writer import ChunkWriter, WriterOptions
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.decoding import plan_chunk

_NARROW_PLANES = 14


def recode(
    decoder: Jpeg2000Decoder, members: ib.Array, options: Jpeg2000EncodeOptions, files: list[bytes]
) -> Iterator[ChunkTask]:
    """Yield the tasks that put each of these files at its index in `files`, or record its error."""
    job, header_infos = decoder.job, decoder.header_infos
    variants = header_infos["variants"]
    is_ht = variants[members] & descriptors.HT_BLOCKS != 0
    for index in members[is_ht].tolist():
        files[index] = bytes(job.files.contents[index])
    members = members[~is_ht]
    refused = members[variants[members] & descriptors.ROI != 0]
    job.error_codes[refused], job.offsets[refused] = Jpeg2000Error.ROI, header_infos["main"]["start"][refused]
    for some in split_into_chunks(
        members[job.error_codes[members] == 0], variants, decoder.chunk_cost(keeps_pixels=False)
    ):
        yield _recode_chunk(decoder, some, options, files)


def _recode_chunk(
    decoder: Jpeg2000Decoder, members: ib.Array, options: Jpeg2000EncodeOptions, files: list[bytes]
) -> ChunkTask:
    if (chunk := plan_chunk(decoder, members)) is None:
        return
    assert isinstance(chunk, Jpeg2000Chunk)
    plan, device = chunk.plan, chunk.device
    layout = ChunkLayout(decoder, plan, is_recoded=True, is_truncated=False)
    # With these fields, every block is decoded to its bare indices. Where a last significance pass leaves a
    # sample without its lowest bit, that bit becomes 1, and is not sent.
    plan.blocks["bit_plane"], plan.blocks["reversible"] = 0, True
    buffers = chunk.start()
    dtype = np.int16 if layout.totals[TaskTotal.PLANES] <= _NARROW_PLANES else np.int32
    indices = ib.empty(plan.totals[Section.COEFFICIENTS], dtype, device)
    with ib.span("code-blocks"):
        if len(plan.blocks):  # Subsampling can leave an image without samples.
            decoder.config.dequantise_planes(buffers, indices)
    chunk.download_damage(buffers)
    del buffers
    coder = BlockCoder(layout)
    encoding = coder.encode_ht(indices)
    del indices
    yield from encoding
    chunk.collect()
    writer = ChunkWriter(layout, coder, WriterOptions(tlm=options.tlm, plt=options.plt))
    file_buffers = writer.allocate_outputs()
    yield None

    def fill() -> None:
        for member, file in zip(plan.members.tolist(), writer.fill(file_buffers), strict=True):
            files[member] = file

    yield fill
