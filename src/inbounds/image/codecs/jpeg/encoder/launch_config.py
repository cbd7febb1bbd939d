"""How the kernels are launched on each device. Both run the same ones."""

from dataclasses import dataclass


@dataclass
class Form:
    strip_threads: tuple[int, int]
    """Along a strip, and across its rows."""
    piece_threads: int
    piece_blocks: int
    """About as many 8 × 8 blocks make a piece. At least 6, so that a piece has the bits to finish a byte."""
    sum_threads: int
    chunk_scratch: int
    """The most bytes of scratch memory in a chunk, unless it is one picture."""
    chunks_in_flight: int


CPU_CONFIG = Form(
    strip_threads=(1, 1),
    piece_threads=1,
    piece_blocks=192,
    sum_threads=1,
    chunk_scratch=48 << 20,
    chunks_in_flight=1,
)
GPU_CONFIG = Form(
    strip_threads=(32, 2),
    piece_threads=128,
    piece_blocks=6,
    sum_threads=512,
    chunk_scratch=640 << 20,
    chunks_in_flight=3,
)


def config_for(device: str) -> Form:
    return CPU_CONFIG if device == "cpu" else GPU_CONFIG
