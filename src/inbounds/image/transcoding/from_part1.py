"""Transcodes JPEG 2000 Part 1 to HTJ2K by recoding the code-blocks, and restores what that would lose."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.scheduler import run_tasks
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, J2kMarker
from inbounds.image.codecs.jpeg2000.decoder import Jpeg2000Decoder
from inbounds.image.codecs.jpeg2000.descriptors import HT_BLOCKS
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.recoding import recode
from inbounds.image.codecs.jpeg2000.jp2 import box, codestream_extent
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.photometric import ColorEvidence
from inbounds.image.transcoding.trailing_data import unless_padding

RECODED_COMMENT = b"\0\1Recoded by inbounds"
"""The body of the COM marker that shows that a file was recoded."""


def transcode(
    decoder: Jpeg2000Decoder, members: ib.Array, options: Jpeg2000EncodeOptions, files: list[bytes]
) -> None:
    run_tasks(recode(decoder, members, options, files), decoder.job.device, decoder.chunks_in_flight)
    is_recoded = decoder.header_infos["variants"][members] & HT_BLOCKS == 0
    members = members[is_recoded & (decoder.job.error_codes[members] == 0)]
    _keep_trailing_data(decoder, members, files)
    _keep_chroma(decoder, members, files)


def _keep_chroma(decoder: Jpeg2000Decoder, members: ib.Array, files: list[Any]) -> None:
    """Add a comment to each JPH file that has none and whose subsampled chroma overrules its colour box.

    Without a comment in its main header, it would be taken for a file made from an RGB JPEG file.
    """
    header_infos = decoder.header_infos[members]
    is_subsampled = (
        header_infos["evidence"] & (ColorEvidence.SUBSAMPLED | ColorEvidence.MARKED_RGB)
        == ColorEvidence.SUBSAMPLED
    )
    for index in members[is_subsampled & (header_infos["container"]["codestream_box"] > 0)].tolist():
        if not (extent := codestream_extent(files[index])).comments:
            signed = with_comments(files[index][extent.box + 8 : extent.box_end], [RECODED_COMMENT])
            files[index] = _with_codestream(files[index], signed)


def with_comments(codestream: bytes, comments: list[bytes]) -> bytes:
    """Return the codestream with COM markers of these bodies at the end of its main header."""
    at = 2
    while int.from_bytes(codestream[at : at + 2]) != J2kMarker.SOT:
        at += 2 + int.from_bytes(codestream[at + 2 : at + 4])
    markers = (b"\xff\x64" + (2 + len(body)).to_bytes(2) + body for body in comments)
    return b"".join((codestream[:at], *markers, codestream[at:]))


def _with_codestream(file: bytes, codestream: bytes) -> bytes:
    if not (extent := codestream_extent(file)).box:
        return codestream
    return file[: extent.box] + box(b"jp2c", codestream) + file[extent.box_end :]


def _keep_trailing_data(decoder: Jpeg2000Decoder, members: ib.Array, files: list[Any]) -> None:
    """Put what followed each Part 1 codestream, inside its box if it has one, after the new codestream."""
    spans, flags = decoder.header_infos["container"]["codestream"][members], np.empty(len(members), bool)
    _find_early_ends.forall(len(members))(flags, decoder.job.contents_of(members), spans)
    for index in members[flags].tolist():
        source, file = bytes(decoder.job.files.contents[index]), files[index]
        old, new = codestream_extent(source), codestream_extent(file)
        if tail := unless_padding(source[old.end : old.box_end]):
            files[index] = _with_codestream(file, file[new.box and new.box + 8 : new.end] + tail)


@ib.kernel
def _find_early_ends(flags: ib.Array, files: ib.Ragged, spans: ib.Array) -> None:
    """Flag each codestream whose segments and tile-parts do not lead to the last two bytes of its span."""
    index = ib.global_id()
    reader, end = ByteReader(files[index]), spans[index].end
    at = spans[index].start + 2
    while reader.has_bytes(at, SOT_SIZE) and reader.u16(at) != J2kMarker.EOC:
        at += (reader.u32(at + 6) or end) if reader.u16(at) == J2kMarker.SOT else 2 + reader.u16(at + 2)
    flags[index] = at + 2 != end
