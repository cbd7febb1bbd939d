"""A softmax on torch tensors, with a warp for each row. Tensors are passed as they are. Needs torch."""

import math

import torch

import inbounds as ib

ROWS_PER_BLOCK = 4


@ib.function
def warp_max(value):
    for distance in (16, 8, 4, 2, 1):
        value = max(value, ib.warp.shuffle_xor(value, distance))
    return value


@ib.kernel
def softmax_rows(out, scores):
    y = ib.global_id() // 32
    if y >= len(scores):  # The lanes of a warp leave together, so the shuffles below are safe.
        return
    row = scores[y]

    peak = -math.inf
    for x in range(ib.lane_id(), len(row), 32):
        peak = max(peak, row[x])
    peak = warp_max(peak)

    total = 0.0
    for x in range(ib.lane_id(), len(row), 32):
        total += math.exp(row[x] - peak)
    total = ib.warp.sum(total)

    for x in range(ib.lane_id(), len(row), 32):
        out[y, x] = math.exp(row[x] - peak) / total


def softmax(scores):
    """On a GPU the launch joins torch's current stream, like any torch operation."""
    out = torch.empty_like(scores)
    softmax_rows[math.ceil(len(scores) / ROWS_PER_BLOCK), 32 * ROWS_PER_BLOCK](out, scores)
    return out


device = ib.device(
    "cuda" if ib.settings.require_cuda or (torch.cuda.is_available() and ib.cuda_available()) else "cpu"
)
scores = torch.randn(250, 1000, device=device)

for view in (scores, scores.T, scores[::2, 100:]):  # Any strides will do.
    torch.testing.assert_close(softmax(view), torch.softmax(view, dim=1))

# `total` starts as a Python float, so a long row of bf16 is summed in f32.
logits = torch.randn(2, 128_256, device=device).bfloat16()
torch.testing.assert_close(softmax(logits).float().sum(dim=1).cpu(), torch.ones(2), rtol=0.01, atol=0)
print(f"matched torch.softmax on {device}")
