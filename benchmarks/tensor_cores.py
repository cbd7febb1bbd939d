"""Times matrix products and attention beside cuBLAS and cuDNN, and three users' variants beside Triton.

The rows that need Triton are those whose names start with "variant". From a script, `run(name)` measures one
row of `ROWS`, and `run(name, matmul(...))` a race of other sizes.
"""

import functools
import sys

import tensor_cores_variants as variants
import torch
from library_rows import ROWS, Race, into, main, row, run
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from inbounds import kernels

__all__ = ["ROWS", "run"]

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "torch flash": SDPBackend.FLASH_ATTENTION}
SEQUENCES, LENGTH, CHANNELS = 4, 4096, 2048


def normal(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def factors(m: int, n: int, k: int, layout: str, dtype: torch.dtype = BF16, batch: tuple[int, ...] = ()):
    """Returns factors whose product has a variance of 1. A "t" in `layout` gives one contiguous columns."""
    a = normal(*batch, k, m, dtype=dtype).mT if layout[0] == "t" else normal(*batch, m, k, dtype=dtype)
    b = normal(*batch, n, k, dtype=dtype).mT if layout[1] == "t" else normal(*batch, k, n, dtype=dtype)
    return a, b.mul_(k**-0.5)


def product_race(ours, peers, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, target: float) -> Race:
    flops = 2 * out.numel() * a.shape[-1]
    return Race(ours, peers, a.nbytes + b.nbytes + out.nbytes, 0.02, 0.04, flops, target)


@row("matmul batched 32 x 1024", 1024, 1024, 1024, "nn", 0.92, BF16, (32,))
@row("matmul tf32 4096", 4096, 4096, 4096, "nt", 0.9, torch.float32)
@row("matmul model weight gradient", 14336, 4096, 8192, "tn")
@row("matmul model input gradient", 8192, 4096, 14336, "nn")
@row("matmul model odd vocabulary", 4096, 50257, 768, "nt")
@row("matmul model odd tokens", 1000, 6144, 4096, "nt")
@row("matmul model down", 2048, 4096, 14336, "nt")
@row("matmul model up", 8192, 14336, 4096, "nt")
@row("matmul model thin 128", 128, 28672, 8192, "nt")
@row("matmul model thin 16", 16, 4096, 14336, "nt")
@row("matmul bf16 8192", 8192, 8192, 8192, "nn", 0.98)
@row("matmul bf16 4096", 4096, 4096, 4096, "nn", 0.98)
def matmul(m: int, n: int, k: int, layout: str, target=0.92, dtype=BF16, batch=()) -> Race:
    torch.backends.cuda.matmul.allow_tf32 = True
    a, b = factors(m, n, k, layout, dtype, batch)
    out, theirs = (a.new_empty(*batch, m, n) for _ in range(2))
    ours = into(kernels.matmul, out, a, b, "tf32")
    return product_race(ours, {"cuBLAS": lambda: torch.matmul(a, b, out=theirs)}, a, b, out, target)


@row("matmul fp8 8192 row scales", 8192, True, "ieee")
@row("matmul fp8 8192 fast sums", 8192, False, "fast")
@row("matmul fp8 8192", 8192, False, "ieee")
def matmul_fp8(side: int, by_rows: bool, precision: str) -> Race:
    """Both sides add the tensor cores' partial sums in f32, or both leave all the sums to them."""
    a, b = normal(side, side).to(FP8), normal(side, side).to(FP8).T
    shapes = [(side, 1), (1, side)] if by_rows else [(), ()]
    a_scale, b_scale = ((0.5 + torch.rand(shape, device="cuda") / 2) * side**-0.25 for shape in shapes)
    out = normal(side, side)
    options = {"out_dtype": BF16, "use_fast_accum": precision == "fast"}
    peers = {"_scaled_mm": functools.partial(torch._scaled_mm, a, b, a_scale, b_scale, **options)}
    ours = into(kernels.matmul, out, a, b, precision, a_scale=a_scale, b_scale=b_scale)
    return product_race(ours, peers, a, b, out, 0.9)


@row("matmul int8 8192", 8192)
def matmul_int8(side: int) -> Race:
    a, b = torch.randint(-128, 128, (2, side, side), dtype=torch.int8, device="cuda")
    out, theirs = torch.empty((2, side, side), dtype=torch.int32, device="cuda")
    peers = {"_int_mm": lambda: torch._int_mm(a, b.T, out=theirs)}
    return Race(into(kernels.matmul, out, a, b.T), peers, 6 * side**2, flops=2 * side**3, target=0.9)


def in_torch(backend: SDPBackend, q, k, v, causal: bool) -> torch.Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def heads(count: int, width: int) -> list[torch.Tensor]:
    return [normal(SEQUENCES, CHANNELS // width, LENGTH, width) for _ in range(count)]


def in_each_form(name: str):
    def add(make):
        for width in 64, 128:
            for causal in False, True:
                row(f"{name} {width}{' causal' * causal}", width, causal)(make)
        return make

    return add


@in_each_form("attention forward")
def attention(width: int, causal: bool) -> Race:
    out, q, k, v = heads(4, width)
    peers = {label: functools.partial(in_torch, each, q, k, v, causal) for label, each in BACKENDS.items()}
    ours = into(kernels.attention, out, q, k, v, causal)
    return Race(ours, peers, 4 * q.nbytes, 0.02, 0.02, 4 * q.numel() * LENGTH >> causal, 0.92)


@in_each_form("attention backward")
def attention_backward(width: int, causal: bool) -> Race:
    (dq, dk, dv, dout, *inputs), workspace = heads(7, width), kernels.Workspace()
    out, logsumexp, *_ = torch.ops.aten._scaled_dot_product_flash_attention(*inputs, 0.0, causal)

    def ours():
        kernels.attention_backward(
            dq, dk, dv, dout, out, logsumexp, *inputs, causal=causal, workspace=workspace
        )
        return dq, dk, dv

    leaves = [each.clone().requires_grad_() for each in inputs]
    peers = {
        label: functools.partial(
            torch.autograd.grad, in_torch(each, *leaves, causal), leaves, dout, retain_graph=True
        )
        for label, each in BACKENDS.items()
    }
    return Race(ours, peers, 8 * out.nbytes, 0.03, 0.05, 10 * out.numel() * LENGTH >> causal, 0.8)


def in_triton(name: str, out: torch.Tensor, *args):
    """Returns the work of a function of `tensor_cores_triton.py` in each of its configurations."""
    import tensor_cores_triton as peer

    return {
        f"Triton {'/'.join(map(str, config))}": into(
            getattr(peer, name), torch.empty_like(out), *args, *config
        )
        for config in peer.CONFIGS[name]
    }


@row("variant linear with GELU", 8192, 8192, 2048)
def linear_gelu(m: int, n: int, k: int) -> Race:
    (x, weight), bias, out = factors(m, n, k, "nt"), normal(n), normal(m, n)
    args = out, x, weight.T, bias
    return product_race(into(variants.linear_gelu, *args), in_triton("linear_gelu", *args), x, weight, out, 1)


@row("variant sliding window", 128, 1024)
def sliding_window(width: int, window: int) -> Race:
    args = *(each.flatten(0, 1) for each in heads(4, width)), window
    flops = 4 * args[0].numel() * (window - window * (window - 1) // (2 * LENGTH))
    ours, peers = into(variants.sliding_window, *args), in_triton("sliding_window", *args)
    return Race(ours, peers, 4 * args[0].nbytes, 0.02, 0.02, flops, 1)


def experts(tokens: int, n: int, k: int, groups: int):
    """Returns an output, tokens, each expert's weights as (n, k), and the ends of groups of random sizes."""
    sizes = torch.multinomial(0.5 + torch.rand(groups), tokens, replacement=True).bincount(minlength=groups)
    ends = sizes.cumsum(0).to("cuda", torch.int32)
    return normal(tokens, n), normal(tokens, k), normal(groups, n, k).mul_(k**-0.5), ends


@row("variant grouped", 16384, 4096, 4096, 8)
def grouped_variant(*sizes: int) -> Race:
    out, x, weights, _ = args = experts(*sizes)
    return product_race(into(variants.grouped, *args), in_triton("grouped", *args), x, weights, out, 1)


@row("matmul grouped", 16384, 4096, 4096, 8)
def grouped(*sizes: int) -> Race:
    out, x, weights, ends = experts(*sizes)
    peers = {"_grouped_mm": lambda: torch._grouped_mm(x, weights.mT, ends)}
    return product_race(into(kernels.grouped_matmul, out, x, weights.mT, ends), peers, x, weights, out, 0.92)


if __name__ == "__main__":
    sys.exit(main(__doc__))
