"""Launches the kernels that decode a chunk of JPEG 2000 files."""

import numpy as np

import inbounds as ib
from inbounds.batching.staging import BufferLayout, staging_buffer
from inbounds.image.codecs.jpeg2000 import descriptors
from inbounds.image.codecs.jpeg2000.channel_mapping import ChannelMapping, map_channels, plan_channel_mappings
from inbounds.image.codecs.jpeg2000.chunk_plan import UNDAMAGED, ChunkPlan, coefficient_types
from inbounds.image.codecs.jpeg2000.codestream.channels import Channel
from inbounds.image.codecs.jpeg2000.descriptors import STAGES, PacketTotal, Section, StripStage
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.ht.sigprop_magref import decode_sigprop_magref
from inbounds.image.codecs.jpeg2000.launch_config import Jpeg2000Buffers, Jpeg2000LaunchConfig
from inbounds.image.codecs.jpeg2000.roi import descale_roi
from inbounds.image.core.decoder import Chunk, Decoder
from inbounds.image.core.shape import PLANE_ALIGNMENT

_MAPPED_RUN, _MAX_RUNS = 4096, 1024
STAGE_NAMES = [
    "pixels" if stage == StripStage.OUTPUT else f"wavelet level {max(stage - StripStage.LEVEL, 0) + 1}"
    for stage in range(STAGES)
]


class Jpeg2000Chunk(Chunk):
    """A planned chunk of JPEG 2000 files: code-blocks, wavelet levels, pixels and channel mapping."""

    def __init__(self, decoder: Decoder, config: Jpeg2000LaunchConfig, plan: ChunkPlan) -> None:
        super().__init__(decoder.job.device)
        self.decoder, self.config, self.plan, self.members = decoder, config, plan, plan.members

    def start(self) -> Jpeg2000Buffers:
        """Queue the upload, and the decoding of Part 1 code-blocks into their bit-planes."""
        plan, variants = self.plan, self.plan.variants
        buffers = Jpeg2000Buffers(self.device, plan.totals, *plan.sections.views(self.send(plan.staging)))
        buffers.is_partial = bool(self.decoder.job.options.partial)
        if plan.in_place is not None:
            buffers.data = self.send(plan.in_place, in_words=True)
        if variants & descriptors.GATHERED:
            buffers.data, order = plan.gathered_sections.views(self.send(plan.gathered))
            if variants & descriptors.PART_1_BLOCKS:
                with ib.span("code-blocks"):
                    self.config.decode_planes(buffers, order[: plan.packet_totals[PacketTotal.PART_1_BLOCKS]])
        return buffers

    def download_damage(self, buffers: Jpeg2000Buffers) -> None:
        if not self.host_memory:
            ib.copy(self.plan.damage, buffers.damage, wait=False)

    def launch(self) -> tuple[ib.Array, ib.Array]:
        plan, variants, buffers = self.plan, self.plan.variants, self.start()
        pixels = ib.empty(plan.totals[Section.PIXEL_BYTES], np.uint8, self.device)
        views = [pixels.view(f"u{size}") for size in (1, 2, 4) if variants & descriptors.ITEMSIZES & size]
        for dtype in coefficient_types(variants):
            self._decode(buffers, dtype, views)
        self.download_damage(buffers)
        if itemsize := variants >> descriptors.MAPPED_SHIFT:
            with ib.span("paint"):
                return self._map_channels(views[0], itemsize)
        return pixels, plan.starts[:, Section.PIXEL_BYTES]

    def _decode(self, buffers: Jpeg2000Buffers, dtype: type[np.generic], pixel_views: list[ib.Array]) -> None:
        coefficients = ib.empty(self.plan.totals[Section.COEFFICIENTS], dtype, self.device)
        with ib.span("code-blocks"):
            self._decode_blocks(buffers, coefficients)
        starts = self.plan.stage_starts
        for stage in reversed(range(STAGES)):
            if starts[stage] < starts[stage + 1]:
                with ib.span(STAGE_NAMES[stage]):
                    self._run_stage(stage, buffers, coefficients, pixel_views)

    def _decode_blocks(self, buffers: Jpeg2000Buffers, coefficients: ib.Array) -> None:
        config, plan = self.config, self.plan
        if plan.variants & descriptors.HT_BLOCKS:
            config.decode_ht_cleanup(buffers, coefficients)
        if plan.packet_totals[PacketTotal.REFINED_BLOCKS]:
            decode_sigprop_magref.forall(len(buffers.blocks))(coefficients, buffers.data, buffers.blocks)
        if plan.variants & descriptors.PART_1_BLOCKS:
            config.dequantise_planes(buffers, coefficients)
        if plan.variants & descriptors.ROI:
            descale_roi[len(buffers.blocks), config.lanes](coefficients, buffers.blocks)

    def _run_stage(
        self, stage: int, buffers: Jpeg2000Buffers, coefficients: ib.Array, pixel_views: list[ib.Array]
    ) -> None:
        config, starts = self.config, self.plan.stage_starts
        strips = buffers.strips[starts[stage] : starts[stage + 1]]
        if stage >= StripStage.LEVEL:
            config.inverse_dwt(buffers, coefficients, strips)
        elif stage == StripStage.OUTPUT:
            for pixels in pixel_views:
                config.write_outputs(buffers, coefficients, strips, pixels)
        else:
            channels = 1 if stage == StripStage.FUSED_GREY else 3
            config.inverse_dwt_to_pixels(buffers, coefficients, strips, pixel_views[0], channels)

    def _map_channels(self, components: ib.Array, itemsize: int) -> tuple[ib.Array, ib.Array]:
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
            ((len(shapes), ChannelMapping.dtype), (channels, Channel.dtype), (entries, np.dtype(np.int32)))
        )
        buffer = staging_buffer(sections.size, self.device)
        mappings, *others = sections.views(buffer)
        mappings["source"] = self.plan.starts[:, Section.PIXEL_BYTES] // components.dtype.itemsize
        mappings["target"], mappings["first_channel"], mappings["palette"] = ends - counts
        plan_channel_mappings.forall(len(shapes))(
            mappings, *others, header_infos, self.members, self.plan.files
        )

        mapped = ib.empty(size * itemsize, np.uint8, self.device)
        runs = min(-(-int(pixels.max()) // _MAPPED_RUN), _MAX_RUNS)
        launch = map_channels[(len(shapes), runs), self.config.output_threads]
        launch(mapped.view(f"u{itemsize}"), components, *sections.views(self.send(buffer)))
        return mapped, mappings["target"] * itemsize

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
