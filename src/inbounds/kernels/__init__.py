"""Ready kernels and helpers, written in the public language."""

from inbounds.kernels.adamw import adamw
from inbounds.kernels.attention import attention
from inbounds.kernels.attention_backward import attention_backward
from inbounds.kernels.concatenate import concatenate
from inbounds.kernels.counting_sort import counting_order
from inbounds.kernels.cross_entropy import cross_entropy, cross_entropy_backward
from inbounds.kernels.heap import heap_sort
from inbounds.kernels.histogram import histogram
from inbounds.kernels.matmul import grouped_matmul, matmul
from inbounds.kernels.norms import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from inbounds.kernels.prefix import block_scan, scan_in_block
from inbounds.kernels.reductions import reduce
from inbounds.kernels.scan import scan
from inbounds.kernels.softmax import softmax, softmax_backward
from inbounds.kernels.sort import argsort, sort
from inbounds.kernels.transpose import transpose
from inbounds.kernels.workspace import Workspace

__all__ = [
    "Workspace",
    "adamw",
    "argsort",
    "attention",
    "attention_backward",
    "block_scan",
    "concatenate",
    "counting_order",
    "cross_entropy",
    "cross_entropy_backward",
    "grouped_matmul",
    "heap_sort",
    "histogram",
    "layer_norm",
    "layer_norm_backward",
    "matmul",
    "reduce",
    "rms_norm",
    "rms_norm_backward",
    "scan",
    "scan_in_block",
    "softmax",
    "softmax_backward",
    "sort",
    "transpose",
]
