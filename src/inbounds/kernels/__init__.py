"""Ready kernels and helpers, written in the public language."""

from inbounds.kernels.concatenate import concatenate
from inbounds.kernels.order import counting_order
from inbounds.kernels.sort import heap_sort

__all__ = ["concatenate", "counting_order", "heap_sort"]
