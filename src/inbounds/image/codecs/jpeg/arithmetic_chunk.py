"""A chunk of arithmetic-coded JPEG files, whose coefficients or differences are all stored."""

import numpy as np

import inbounds as ib
from inbounds.batching.staging import staging_buffer
from inbounds.image.codecs.jpeg.buffers import JpegBuffers, cleared
from inbounds.image.codecs.jpeg.chunk import JpegChunk
from inbounds.image.codecs.jpeg.descriptors import IDCT_SIZES, SERIAL_ON_HOST, VECTOR_BLOCKS, Section
from inbounds.image.codecs.jpeg.entropy.arithmetic import decode_coefficients, decode_differences
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.waves import Waves


class ArithmeticChunk(JpegChunk):
    """The device decodes its scans, or with `SERIAL_ON_HOST` the host does and uploads the results."""

    invalid_codes = JpegError.ARITHMETIC

    @property
    def _decoded_count(self) -> int:
        """The number of coefficients, or of differences if the files are lossless."""
        return int(64 * VECTOR_BLOCKS * self.totals[Section.BLOCK_VECTORS] + self.totals[Section.UNITS])

    def _lookup_tables(self, huffman_tables: ib.Array, device: str, lanes: int) -> ib.Array:
        return huffman_tables.view(np.uint16)  # There are none.

    def _decode_on_host(self) -> None:
        self._decoded = cleared(staging_buffer(2 * self._decoded_count, self.device))
        waves = Waves.of(self.tables.scans, self._intervals)
        with ib.span("arithmetic on the host"):
            self._decode_scans(
                self._decoded.view(np.int16), self.tables.planes, self._host_data(), waves, "cpu"
            )

    def _decode_samples(self, buffers: JpegBuffers) -> None:
        if self.variants & SERIAL_ON_HOST:
            decoded = self.send(self._decoded).view(np.int16)
        else:
            decoded, waves = self._zeros(), Waves.of(self.tables.scans, self._intervals)
            waves.order = self.upload(waves.order)
            with ib.span("arithmetic"):
                self._decode_scans(decoded, buffers.planes, buffers.coded, waves, self.device)
        if self.variants & IDCT_SIZES:
            self.config.inverse_dct(buffers, decoded)
        else:
            self.config.undo_prediction(buffers, decoded)

    def _zeros(self) -> ib.Array:
        if self.host_memory:
            return cleared(ib.empty(self._decoded_count, np.int16))
        return ib.zeros(self._decoded_count, np.int16, self.device)

    def _decode_scans(
        self, decoded: ib.Array, planes: ib.Array, coded: EntropyData, waves: Waves, device: str
    ) -> None:
        if self.variants & IDCT_SIZES:
            masks = ib.zeros(self.totals[Section.MASKS], np.uint64, device)
            waves.launch(decode_coefficients, 1, decoded, masks, planes, coded)
        else:
            waves.launch(decode_differences, 1, decoded, planes, coded)
