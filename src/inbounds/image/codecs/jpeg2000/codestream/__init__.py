"""Parses boxes, markers and packet headers (tier 2) into descriptor tables. These kernels run on the host."""
