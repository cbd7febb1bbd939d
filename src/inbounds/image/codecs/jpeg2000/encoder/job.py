"""The way of some pictures from their templates to their files, a chunk at a time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000 import descriptors
from inbounds.image.codecs.jpeg2000.chunk_plan import Plan, scratch_bytes
from inbounds.image.codecs.jpeg2000.decoder import Jpeg2000Decoder
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.encoder import rate_control
from inbounds.image.codecs.jpeg2000.encoder.block_coder import BlockCoder
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import Blueprint
from inbounds.image.codecs.jpeg2000.encoder.forward_transform import analyse
from inbounds.image.codecs.jpeg2000.encoder.options import Options
from inbounds.image.codecs.jpeg2000.encoder.quantisation import irreversible_steps
from inbounds.image.codecs.jpeg2000.encoder.template import Picture, template
from inbounds.image.codecs.jpeg2000.encoder.writer import Packaging, Writer
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.chunking import split_into_chunks
from inbounds.image.core.turns import ChunkTask
from inbounds.image.io.inputs import InputFiles
from inbounds.image.limits import NO_LIMITS

_SLOT_PADDING = 400  # Bytes for each block, with its task.


def cut_evenly(files: ib.Array, variants: ib.Array, shares: ib.Array) -> list[ib.Array]:
    """Split into chunks, a few more if that gives all one length: alike chunks share a blueprint."""
    chunks = list(split_into_chunks(files, variants, shares))
    if len(chunks) > 1 and np.ptp(variants[files]) == 0:
        for count in range(len(chunks), len(chunks) * 4 // 3 + 1):
            if len(files) % count == 0 and shares[files].reshape(count, -1).sum(axis=1).max() <= 1:
                return list(files.reshape(count, -1))
    return chunks


def _survey(templates: list[bytes], kinds: list[int], device: str, planar: bool) -> Jpeg2000Decoder:
    """The decoder of a batch that has the template of each of `kinds`. Each is read only once."""
    batch = parse_headers([*templates], device, NO_LIMITS, partial=True, planar=planar, to_rewrite=True)
    decoder, rows = batch.decoders[0], np.array(kinds, np.intp)
    assert isinstance(decoder, Jpeg2000Decoder)
    decoder.job = dataclasses.replace(batch.job, files=InputFiles([templates[kind] for kind in kinds]))
    decoder.header_infos, decoder.section_sizes = decoder.header_infos.take(rows), decoder.section_sizes[rows]
    decoder.report(slice(None))
    return decoder


class Job:
    """Some pictures to encode, each with its step, or None if it is reversible."""

    def __init__(
        self,
        options: Options,
        pictures: Sequence[Picture],
        steps: Sequence[float | None],
        device: str,
        files: list[bytes],
        places: ib.Array,
        planar: bool = False,
        last: list[Any] | None = None,
    ) -> None:
        """Each picture's file goes to its place in `files`.

        Jobs that are parts of one batch share `last`, where the latest blueprint is kept with its key.
        """
        self._last = [] if last is None else last
        self._options, self._pictures, self._steps = options, pictures, steps
        self._files, self._places = files, places
        numbers: dict[tuple[Picture, float | None], int] = {}
        kinds = [numbers.setdefault(kind, len(numbers)) for kind in zip(pictures, steps, strict=True)]
        templates = [template(picture, options, step) for picture, step in numbers]
        self._decoder = decoder = _survey(templates, kinds, device, planar)
        self.form, self.error_codes, self.error = decoder.form, decoder.job.error_codes, decoder.job.error
        """The problems are of the pictures that are beyond the limits of the format. No chunk has them."""

    def chunks(self) -> list[ib.Array]:
        section_sizes, variants = self._decoder.section_sizes, self._decoder.header_infos["variants"]
        slot_bytes = np.where(
            variants & (descriptors.WIDE | descriptors.IRREVERSIBLE), 4, 2
        )  # for each coefficient
        slots = (
            slot_bytes * section_sizes[:, Section.COEFFICIENTS]
            + _SLOT_PADDING * section_sizes[:, Section.BLOCKS]
        )
        scratch = scratch_bytes(section_sizes, variants) + slots + 2 * section_sizes[:, Section.PIXEL_BYTES]
        return cut_evenly(
            np.flatnonzero(self.error_codes == 0), variants, scratch / self.form.encoder_scratch
        )

    def blueprint(self, chunk: ib.Array, pixel_starts: ib.Array | None = None) -> Blueprint:
        """`pixel_starts` are the bytes at which the pictures lie, if that is not for the plan to choose."""
        key = self._decoder.job.contents_of(chunk), None if pixel_starts is None else pixel_starts.tolist()
        if not self._last or self._last[0] != key:
            with ib.span("layout"):
                plan = Plan(self._decoder, self._decoder.options_record, chunk)
                assert not plan.is_spoilt
                if pixel_starts is not None:
                    outputs, moves = plan.tables.outputs, pixel_starts - plan.starts[:, Section.PIXEL_BYTES]
                    outputs["pixels"]["start"] += moves[outputs["image"]] // outputs["itemsize"]
                self._last[:] = key, Blueprint(self._decoder, plan, False, self._options.is_truncated)
        blueprint: Blueprint = self._last[1]
        return blueprint

    def encode(
        self,
        chunk: ib.Array,
        blueprint: Blueprint,
        pixels: ib.Array,
        check: Callable[[], None] = lambda: None,
        target: rate_control.Target | None = None,
    ) -> ChunkTask:
        """`pixels` lie as the blueprint's plan would decode them. `check` is called once they were read."""
        options, members, coder = self._options, chunk.tolist(), BlockCoder(blueprint)
        encode = coder.encode_ht if options.is_ht else coder.encode_part_1
        yield from encode(analyse(pixels, blueprint, coder, self._factors(members)))
        check()
        writer = Writer(blueprint, coder, Packaging(options.is_ht, options.layers, options.tlm, options.plt))
        if options.is_truncated:
            first_blocks = blueprint.plan.starts[:, Section.BLOCKS]
            is_coloured = self._pictures[members[0]].colour_transform
            truncator = rate_control.Truncator(writer, coder, first_blocks, options, is_coloured)
            yield None
            self._keep(chunk, truncator.meet(target) if target else truncator.files())
        else:
            blanks = writer.blanks()
            yield None
            yield lambda: self._keep(chunk, writer.fill(blanks))

    def _keep(self, chunk: ib.Array, files: list[bytes]) -> None:
        for place, file in zip(self._places[chunk].tolist(), files, strict=True):
            self._files[place] = file

    def _factors(self, members: list[int]) -> ib.Array | None:
        if self._steps[members[0]] is None:
            return None
        levels = self._options.levels
        return np.stack(
            [irreversible_steps(self._steps[k], self._pictures[k].bits, levels)[1] for k in members], axis=1
        )
