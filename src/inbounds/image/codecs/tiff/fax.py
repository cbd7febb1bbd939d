"""Decodes tiles in CCITT's compressions.

Each row depends on the one before, so the host's threads decode them, for every device. The device gets the
bits as uncompressed tiles, and unpacks them.
"""

import numpy as np

import inbounds as ib
from inbounds.batching.staging import staging_buffer
from inbounds.compression.chunk import ChunkArrays, Outcome, stream_table
from inbounds.compression.decompressor import Decompressor
from inbounds.image.codecs.raster import HostChunk
from inbounds.image.codecs.tiff.decoder import TileChunk, TileDecoder
from inbounds.image.codecs.tiff.fax_rows import Scheme, decode_rows
from inbounds.image.codecs.tiff.uncompressed import Uncompressed

_SCHEMES = {"ccitt-rle": Scheme.RUN_LENGTHS, "ccitt-group3": Scheme.GROUP3, "ccitt-group4": Scheme.GROUP4}


class _DecodedRows(Uncompressed):
    max_ratio = 1 << 32  # One bit can stand for a row of any width.


class FaxDecoder(TileDecoder):
    def choose_decompressor(self, name: str, device: str) -> Decompressor:
        return _DecodedRows(name, device)

    def plan(self, members: ib.Array) -> HostChunk:
        return _FaxChunk(self, members)


class _FaxChunk(TileChunk):
    def stage(self, lengths: ib.Array) -> tuple[ib.Array, ib.Array, ib.Array]:
        data, starts, lengths = super().stage(lengths)
        scheme, widths = _SCHEMES[self.decoder.codec.name], self.headers["shape"]["width"].copy()
        if scheme == Scheme.GROUP3 and self.decoder.job.spec.options["is_two_dimensional"]:
            scheme = Scheme.GROUP3_2D
        streams, size = stream_table(starts, lengths, self.headers["data_offset"] * (widths + 7 >> 3))
        rows, self._outcomes = staging_buffer(size, self.device), np.empty(len(streams), Outcome.dtype)
        decode_rows[len(streams), 1](ChunkArrays(data, rows, streams, self._outcomes), widths, int(scheme))
        return rows, streams["out_start"], self._outcomes["size"]

    def collect(self) -> None:
        """Give the host's errors, where the device has found only that rows are missing."""
        job, has_failed = self.decoder.job, self._outcomes["error_code"] != 0
        if not job.options.partial:
            failed, outcomes = self.members[has_failed], self._outcomes[has_failed]
            job.error_codes[failed], job.offsets[failed] = outcomes["error_code"], outcomes["offset"]
