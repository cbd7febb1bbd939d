"""The CUDA target: LLVM IR for NVIDIA GPUs, and its compilation to PTX."""
