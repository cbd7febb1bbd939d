"""Encodes a group of images from their templates into their files, a chunk at a time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import split_into_chunks
from inbounds.batching.limits import NO_LIMITS
from inbounds.batching.scheduler import ChunkTask
from inbounds.image.codecs.jpeg2000 import descriptors
from inbounds.image.codecs.jpeg2000.chunk_plan import ChunkPlan, scratch_bytes
from inbounds.image.codecs.jpeg2000.decoder import Jpeg2000Decoder
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.encoder import rate_control
from inbounds.image.codecs.jpeg2000.encoder.block_coder import BlockCoder
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import ChunkLayout
from inbounds.image.codecs.jpeg2000.encoder.forward_transform import forward_transform
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.quantisation import irreversible_steps
from inbounds.image.codecs.jpeg2000.encoder.template import ImageHeader, template
from inbounds.image.codecs.jpeg2000.encoder.writer import ChunkWriter, WriterOptions
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.inputs import InputFiles

_JPEG_2000 = StreamSpec("jpeg2000")  # With it, even an empty batch has a decoder.
_SLOT_PADDING = 400  # The extra bytes for each block, including its task.


def split_evenly(files: ib.Array, variants: ib.Array, costs: ib.Array) -> list[ib.Array]:
    """Split files into chunks, a few more if that gives all one length, so that they can share a layout."""
    chunks = list(split_into_chunks(files, variants, costs))
    if len(chunks) > 1 and np.ptp(variants[files]) == 0:
        for count in range(len(chunks), len(chunks) * 4 // 3 + 1):
            if len(files) % count == 0 and costs[files].reshape(count, -1).sum(axis=1).max() <= 1:
                return list(files.reshape(count, -1))
    return chunks


def _parse_templates(templates: list[bytes], kinds: list[int], device: str, planar: bool) -> Jpeg2000Decoder:
    """Return a decoder for a batch whose file `i` is `templates[kinds[i]]`. Each template is parsed once."""
    batch = parse_headers(
        [*templates], device, NO_LIMITS, partial=True, spec=_JPEG_2000, planar=planar, to_rewrite=True
    )
    decoder, rows = batch.decoders[0], np.array(kinds, np.intp)
    assert isinstance(decoder, Jpeg2000Decoder)
    decoder.job = dataclasses.replace(batch.job, files=InputFiles([templates[kind] for kind in kinds]))
    decoder.header_infos, decoder.section_sizes = decoder.header_infos.take(rows), decoder.section_sizes[rows]
    decoder.report(slice(None))
    return decoder


class Jpeg2000EncodeJob:
    """A group of images to encode, each with its quantisation step, or None if it is reversible."""

    def __init__(
        self,
        options: Jpeg2000EncodeOptions,
        headers: Sequence[ImageHeader],
        steps: Sequence[float | None],
        device: str,
        files: list[bytes],
        places: ib.Array,
        planar: bool = False,
        last: list[Any] | None = None,
    ) -> None:
        """The file of image `i` goes to `files[places[i]]`.

        Jobs that are parts of one batch share `last`, which keeps the latest chunk layout with its key.
        """
        self._last = [] if last is None else last
        self._options, self._headers, self._steps = options, headers, steps
        self._files, self._places = files, places
        numbers: dict[tuple[ImageHeader, float | None], int] = {}
        kinds = [numbers.setdefault(kind, len(numbers)) for kind in zip(headers, steps, strict=True)]
        templates = [template(header, options, step) for header, step in numbers]
        self._decoder = decoder = _parse_templates(templates, kinds, device, planar)
        self.config, self.error_codes, self.error = decoder.config, decoder.job.error_codes, decoder.job.error
        """Images that exceed the limits of the format have an error code, and are in no chunk."""

    def chunks(self) -> list[ib.Array]:
        section_sizes, variants = self._decoder.section_sizes, self._decoder.header_infos["variants"]
        # The bytes for each coefficient.
        slot_bytes = np.where(variants & (descriptors.WIDE_COEFFICIENTS | descriptors.IRREVERSIBLE), 4, 2)
        slots = (
            slot_bytes * section_sizes[:, Section.COEFFICIENTS]
            + _SLOT_PADDING * section_sizes[:, Section.BLOCKS]
        )
        scratch = scratch_bytes(section_sizes, variants) + slots + 2 * section_sizes[:, Section.PIXEL_BYTES]
        return split_evenly(
            np.flatnonzero(self.error_codes == 0), variants, scratch / self.config.encoder_scratch
        )

    def chunk_layout(self, chunk: ib.Array, pixel_starts: ib.Array | None = None) -> ChunkLayout:
        """Return a chunk's layout.

        `pixel_starts` gives the images' byte offsets, if the plan is not to choose.
        """
        key = self._decoder.job.contents_of(chunk), None if pixel_starts is None else pixel_starts.tolist()
        if not self._last or self._last[0] != key:
            with ib.span("layout"):
                plan = ChunkPlan(self._decoder, self._decoder.options_record, chunk)
                assert not plan.has_errors
                if pixel_starts is not None:
                    outputs, moves = plan.tables.outputs, pixel_starts - plan.starts[:, Section.PIXEL_BYTES]
                    outputs["pixels"]["start"] += moves[outputs["image"]] // outputs["itemsize"]
                self._last[:] = key, ChunkLayout(self._decoder, plan, False, self._options.is_truncated)
        layout: ChunkLayout = self._last[1]
        return layout

    def encode(
        self,
        chunk: ib.Array,
        layout: ChunkLayout,
        pixels: ib.Array,
        check: Callable[[], None] = lambda: None,
        target: rate_control.RateTarget | None = None,
    ) -> ChunkTask:
        """Encode a chunk.

        `pixels` is laid out as the layout's plan would decode it. `check` is called once the pixels were
        read.
        """
        options, members, coder = self._options, chunk.tolist(), BlockCoder(layout)
        encode = coder.encode_ht if options.is_ht else coder.encode_part_1
        yield from encode(forward_transform(pixels, layout, coder, self._factors(members)))
        check()
        writer = ChunkWriter(
            layout, coder, WriterOptions(options.is_ht, options.layers, options.tlm, options.plt)
        )
        if options.is_truncated:
            first_blocks = layout.plan.starts[:, Section.BLOCKS]
            has_mct = self._headers[members[0]].has_mct
            truncator = rate_control.PassTruncator(writer, coder, first_blocks, options, has_mct)
            yield None
            self._keep(chunk, truncator.meet(target) if target else truncator.files())
        else:
            file_buffers = writer.allocate_outputs()
            yield None
            yield lambda: self._keep(chunk, writer.fill(file_buffers))

    def _keep(self, chunk: ib.Array, files: list[bytes]) -> None:
        for place, file in zip(self._places[chunk].tolist(), files, strict=True):
            self._files[place] = file

    def _factors(self, members: list[int]) -> ib.Array | None:
        if self._steps[members[0]] is None:
            return None
        levels = self._options.levels
        return np.stack(
            [irreversible_steps(self._steps[k], self._headers[k].bits, levels)[1] for k in members], axis=1
        )
