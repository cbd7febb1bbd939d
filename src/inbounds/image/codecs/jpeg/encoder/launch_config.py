"""The JPEG encoder's launch configurations. Every device runs the same kernels."""

from dataclasses import dataclass

from inbounds.batching.features import features_of


@dataclass
class JpegEncoderLaunchConfig:
    """The block sizes and chunk sizes of the JPEG encoder on one kind of device."""

    strip_threads: tuple[int, int]
    """The shape of the thread block that transforms a strip: along the strip, and across its rows."""
    run_threads: int
    run_blocks: int
    """The most 8 × 8 blocks in a run of MCUs. It must be 6 or more, so that a run can finish a byte."""
    sum_threads: int
    chunk_scratch: int
    """The most bytes of scratch memory in a chunk of more than one image."""
    chunks_in_flight: int


CPU_CONFIG = JpegEncoderLaunchConfig(
    strip_threads=(1, 1),
    run_threads=1,
    run_blocks=192,
    sum_threads=1,
    chunk_scratch=48 << 20,
    chunks_in_flight=1,
)
GPU_CONFIG = JpegEncoderLaunchConfig(
    strip_threads=(32, 2),
    run_threads=128,
    run_blocks=6,
    sum_threads=512,
    chunk_scratch=640 << 20,
    chunks_in_flight=3,
)


def config_for(device: str) -> JpegEncoderLaunchConfig:
    """Choose the launch configuration for a device by its features."""
    return GPU_CONFIG if features_of(device).hardware_warps else CPU_CONFIG
