"""What SPIR-V lacks or leaves inexact, written in the kernel language. Each becomes a SPIR-V function.

A routine's checks are dropped, so it must be right for every input. Its floats are the hardware's: `+`, `*`
and comparisons may take a subnormal for zero, `fma` may round twice, and a cast to an integer must be in
range. Division and `sqrt` round correctly, except in `rounding.py`, which defines them.
"""
