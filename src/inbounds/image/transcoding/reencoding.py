"""The steps of the transcoders that decode samples, which stay on the device, and encode them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.scheduler import ChunkTask, run_tasks
from inbounds.image.codecs.jpeg2000.encoder.job import Jpeg2000EncodeJob, split_evenly
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.template import ImageHeader
from inbounds.image.codecs.jpeg2000.launch_config import config_for
from inbounds.image.core.decoder import Decoder

_ENCODER_SCRATCH = 8  # The encoder's scratch memory for each byte of the samples.


class Reencoder:
    """Puts the HTJ2K file of each of a decoder's files at its index in `files`."""

    def __init__(self, decoder: Decoder, options: Jpeg2000EncodeOptions, files: list[bytes]) -> None:
        self.decoder, self._options, self._files = decoder, options, files
        self._last_layout: list[Any] = []
        """The chunks share the encoder's latest layout."""

    def run(
        self, members: ib.Array, image_bytes: ib.Array, task_for: Callable[[ib.Array], ChunkTask]
    ) -> None:
        """Divide some files into chunks, and run a task for each. `image_bytes` has a row for every file."""
        decoder, config = self.decoder, config_for(self.decoder.job.device)
        encoder_costs = _ENCODER_SCRATCH * image_bytes / config.encoder_scratch
        costs = np.maximum(decoder.chunk_cost(keeps_pixels=False), encoder_costs)
        chunks = split_evenly(members, decoder.header_infos["variants"], costs)
        run_tasks(map(task_for, chunks), decoder.job.device, config.encoder_chunks)

    def encode(
        self,
        members: ib.Array,
        headers: Sequence[ImageHeader],
        pixels: ib.Array,
        starts: ib.Array,
        planar: bool,
    ) -> ChunkTask:
        """Encode the samples that some files have at these offsets, and record the encoder's refusals."""
        job, steps = self.decoder.job, [self._options.step] * len(headers)
        encode_job = Jpeg2000EncodeJob(
            self._options, headers, steps, job.device, self._files, members, planar, self._last_layout
        )
        for part in encode_job.chunks():
            own = starts[part]
            samples = pixels[int(own[0]) :].view(np.uint16 if headers[part[0]].bits > 8 else np.uint8)
            yield from encode_job.encode(part, encode_job.chunk_layout(part, own - own[0]), samples)
        is_refused = encode_job.error_codes != 0
        job.error_codes[members[is_refused]] = encode_job.error_codes[is_refused]
