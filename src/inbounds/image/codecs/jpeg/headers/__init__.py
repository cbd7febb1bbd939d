"""Parses marker segments into descriptor tables. These kernels run on the host."""
