"""How the kernels are launched on each device. Both run the same ones."""

from dataclasses import dataclass


@dataclass
class JpegEncoderLaunchConfig:
    strip_threads: tuple[int, int]
    """Along a strip, and across its rows."""
    run_threads: int
    run_blocks: int
    """About as many 8 × 8 blocks make a piece. At least 6, so that a piece has the bits to finish a byte."""
    sum_threads: int
    chunk_scratch: int
    """The most bytes of scratch memory in a chunk, unless it is one picture."""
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
    return CPU_CONFIG if device == "cpu" else GPU_CONFIG
