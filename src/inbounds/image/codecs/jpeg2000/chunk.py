"""The launches that decode a chunk of JPEG 2000 files."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000 import descriptors
from inbounds.image.codecs.jpeg2000.channel_mapping import Painting, paint, plan_paintings
from inbounds.image.codecs.jpeg2000.chunk_plan import UNDAMAGED, Plan, coefficient_types
from inbounds.image.codecs.jpeg2000.codestream.channels import Channel
from inbounds.image.codecs.jpeg2000.descriptors import STAGES, Found, Section, Stage
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.ht.sigprop_magref import refine
from inbounds.image.codecs.jpeg2000.launch_config import Form, Work
from inbounds.image.codecs.jpeg2000.roi import descale
from inbounds.image.core.decoder import Chunk, Decoder
from inbounds.image.core.shape import PLANE_ALIGNMENT
from inbounds.image.core.staging import BufferLayout, staging_buffer

_PAINTED_RUN, _MOST_RUNS = 4096, 1024
STAGE_NAMES = [
    "pixels" if stage == Stage.OUTPUT else f"wavelet level {max(stage - Stage.LEVEL, 0) + 1}"
    for stage in range(STAGES)
]


class Jpeg2000Chunk(Chunk):
    def __init__(self, decoder: Decoder, form: Form, plan: Plan) -> None:
        super().__init__(decoder.job.device)
        self.decoder, self.form, self.plan, self.members = decoder, form, plan, plan.members

    def start(self) -> Work:
        """Queue the upload, and the decoding of Part 1 blocks to their bit-planes."""
        plan, variants = self.plan, self.plan.variants
        work = Work(self.device, plan.totals, *plan.sections.views(self.send(plan.staging)))
        work.is_partial = bool(self.decoder.job.options.partial)
        if variants & descriptors.GATHERED:
            work.data, order = plan.gathered_sections.views(self.send(plan.gathered))
            if variants & descriptors.PART_1_BLOCKS:
                with ib.span("code-blocks"):
                    self.form.decode_planes(work, order[: plan.found[Found.PART_1_BLOCKS]])
        return work

    def return_damage(self, work: Work) -> None:
        if self.device != "cpu":
            ib.copy(self.plan.damage, work.damage, wait=False)

    def launch(self) -> tuple[ib.Array, ib.Array]:
        plan, variants, work = self.plan, self.plan.variants, self.start()
        pixels = ib.empty(plan.totals[Section.PIXEL_BYTES], np.uint8, self.device)
        views = [pixels.view(f"u{size}") for size in (1, 2, 4) if variants & descriptors.ITEMSIZES & size]
        for dtype in coefficient_types(variants):
            self._decode(work, dtype, views)
        self.return_damage(work)
        if itemsize := variants >> descriptors.PAINTED_SHIFT:
            with ib.span("paint"):
                return self._paint(views[0], itemsize)
        return pixels, plan.starts[:, Section.PIXEL_BYTES]

    def _decode(self, work: Work, dtype: type[np.generic], pixel_views: list[ib.Array]) -> None:
        coefficients = ib.empty(self.plan.totals[Section.COEFFICIENTS], dtype, self.device)
        with ib.span("code-blocks"):
            self._decode_blocks(work, coefficients)
        starts = self.plan.stage_starts
        for stage in reversed(range(STAGES)):
            if starts[stage] < starts[stage + 1]:
                with ib.span(STAGE_NAMES[stage]):
                    self._run_stage(stage, work, coefficients, pixel_views)

    def _decode_blocks(self, work: Work, coefficients: ib.Array) -> None:
        form, plan = self.form, self.plan
        if plan.variants & descriptors.HT_BLOCKS:
            form.decode_blocks(work, coefficients)
        if plan.found[Found.REFINED_BLOCKS]:
            refine.forall(len(work.blocks))(coefficients, work.data, work.blocks)
        if plan.variants & descriptors.PART_1_BLOCKS:
            form.assemble(work, coefficients)
        if plan.variants & descriptors.ROI:
            descale[len(work.blocks), form.lanes](coefficients, work.blocks)

    def _run_stage(self, stage: int, work: Work, coefficients: ib.Array, pixel_views: list[ib.Array]) -> None:
        form, starts = self.form, self.plan.stage_starts
        strips = work.strips[starts[stage] : starts[stage + 1]]
        if stage >= Stage.LEVEL:
            form.invert_level(work, coefficients, strips)
        elif stage == Stage.OUTPUT:
            for pixels in pixel_views:
                form.write_outputs(work, coefficients, strips, pixels)
        else:
            channels = 1 if stage == Stage.FUSED_GREY else 3
            form.invert_to_pixels(work, coefficients, strips, pixel_views[0], channels)

    def _paint(self, components: ib.Array, itemsize: int) -> tuple[ib.Array, ib.Array]:
        header_infos = self.decoder.header_infos
        shapes = header_infos["output_shape"][self.members]
        pixels = shapes["height"] * shapes["width"]
        samples = pixels * shapes["channels"]
        counts = np.stack(
            [
                samples + -samples % PLANE_ALIGNMENT,
                shapes["channels"],
                header_infos["palette_size"][self.members],
            ]
        )
        ends = counts.cumsum(axis=1)
        size, channels, entries = ends[:, -1].tolist()
        sections = BufferLayout(
            ((len(shapes), Painting.dtype), (channels, Channel.dtype), (entries, np.dtype(np.int32)))
        )
        buffer = staging_buffer(sections.size, self.device)
        paintings, *others = sections.views(buffer)
        paintings["source"] = self.plan.starts[:, Section.PIXEL_BYTES] // components.dtype.itemsize
        paintings["target"], paintings["first_channel"], paintings["palette"] = ends - counts
        plan_paintings.forall(len(shapes))(paintings, *others, header_infos, self.members, self.plan.files)

        painted = ib.empty(size * itemsize, np.uint8, self.device)
        runs = min(-(-int(pixels.max()) // _PAINTED_RUN), _MOST_RUNS)
        launch = paint[(len(shapes), runs), self.form.output_threads]
        launch(painted.view(f"u{itemsize}"), components, *sections.views(self.send(buffer)))
        return painted, paintings["target"] * itemsize

    def collect(self) -> None:
        job, plan = self.decoder.job, self.plan
        error_code = (
            Jpeg2000Error.MAGNITUDE if plan.variants & descriptors.OVERSIZED else Jpeg2000Error.CODE_BLOCK
        )
        if job.options.partial and error_code == Jpeg2000Error.CODE_BLOCK:
            return
        for image in (plan.damage != UNDAMAGED).nonzero()[0].tolist():
            index = self.members[image]
            job.error_codes[index], job.offsets[index] = (
                error_code,
                plan.offset_of(image, int(plan.damage[image])),
            )
