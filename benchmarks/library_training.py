"""Rows for the tile kernels. Each contender has outputs of its own."""

import functools

import library_triton as peer
import suite_gpu_peers
import torch
import triton
from library_rows import Race, Work, into, row
from torch.nn import functional

from inbounds import kernels

WIDTH, CLASSES, NBYTES = 4096, 50304, 1 << 30
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TOLERANCES = {torch.float32: {"rtol": 1e-3, "atol": 1e-4}, torch.bfloat16: {"rtol": 2e-2, "atol": 2e-2}}


def in_both_types(name: str, *args):
    def add(make):
        for label, dtype in DTYPES.items():
            row(f"{name} {label}", dtype, *args)(make)
        return make

    return add


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def matrix(dtype: torch.dtype, width: int = WIDTH) -> torch.Tensor:
    return normal(NBYTES // dtype.itemsize // width, width, dtype=dtype)


def in_triton(kernel, grid: tuple[int, ...], like: torch.Tensor, *args) -> dict[str, Work]:
    out = torch.empty_like(like)
    return {f"Triton {warps}": into(kernel[grid], out, *args, num_warps=warps) for warps in (4, 8, 16)}


def of_the_suite(versions, out: torch.Tensor, *args, clears: bool = False) -> dict[str, Work]:
    def run(out: torch.Tensor, work: Work) -> None:
        if clears:
            out.zero_()
        work()

    return {label: into(run, out, work) for label, work in versions(out, *args).items()}


@in_both_types("transpose")
def transpose(dtype: torch.dtype) -> Race:
    x = matrix(dtype, 4 * WIDTH)
    out = x.new_empty(x.T.shape)
    peers = {"torch": into(torch.Tensor.copy_, torch.empty_like(out), x.T)}
    for size, warps in ((32, 4), (64, 4), (64, 8)):
        launch = suite_gpu_peers.transpose_in_triton[tuple(extent // size for extent in x.shape)]
        peers[f"Triton {size}/{warps}"] = into(
            launch, torch.empty_like(out), x, *x.shape, size, num_warps=warps
        )
    return Race(into(kernels.transpose, out, x), peers, 2 * x.nbytes)


@row("sum f32")
def total() -> Race:
    x = torch.randint(-3, 4, (NBYTES // 2,), dtype=torch.float32, device="cuda")  # whose sums are exact
    peers = of_the_suite(suite_gpu_peers.reduction, x.new_empty(1), x, clears=True)
    return Race(into(kernels.reduce, x.new_empty(1), x, workspace=kernels.Workspace()), peers, x.nbytes)


@row("sum of rows f32", 1)
@row("sum of columns f32", 0)
def totals(axis: int) -> Race:
    x = matrix(torch.float32).round()
    ours = into(kernels.reduce, x.sum(axis).zero_(), x, axis=axis, workspace=kernels.Workspace())
    return Race(ours, {"torch": lambda: x.sum(axis)}, x.nbytes)


@in_both_types("softmax")
def softmax(dtype: torch.dtype) -> Race:
    x = matrix(dtype)
    peers = {"torch": lambda: x.softmax(1), **in_triton(peer.softmax, (len(x),), x, x, WIDTH)}
    return Race(into(kernels.softmax, torch.empty_like(x), x), peers, 2 * x.nbytes, TOLERANCES[dtype]["rtol"])


@in_both_types("softmax backward")
def softmax_backward(dtype: torch.dtype) -> Race:
    dy, y = matrix(dtype) * WIDTH, matrix(dtype).softmax(1)
    peers = {
        "torch": lambda: torch.ops.aten._softmax_backward_data(dy, y, 1, dtype),
        **in_triton(peer.softmax_backward, (len(y),), y, dy, y, WIDTH),
    }
    ours = into(kernels.softmax_backward, torch.empty_like(y), dy, y)
    return Race(ours, peers, 3 * y.nbytes, **TOLERANCES[dtype])


def norm_arguments(dtype: torch.dtype, is_centred: bool):
    """The means, the scales, the matrix, the weights and the biases."""
    x = matrix(dtype)
    mean, bias = (normal(len(x)), normal(WIDTH, dtype=dtype)) if is_centred else (None, None)
    return mean, normal(len(x)), x, normal(WIDTH, dtype=dtype), bias


def norm_in_torch(x, weight, bias):
    if bias is None:
        return functional.rms_norm(x, [WIDTH], weight, 1e-5)
    return functional.layer_norm(x, [WIDTH], weight, bias)


@in_both_types("rms norm", False)
@in_both_types("layer norm", True)
def norm(dtype: torch.dtype, is_centred: bool) -> Race:
    _, _, x, weight, bias = args = norm_arguments(dtype, is_centred)
    peers = {
        "torch": lambda: norm_in_torch(x, weight, bias),
        **in_triton(peer.norm, (len(x),), x, *args, WIDTH),
    }
    return Race(
        into(kernels.layer_norm, torch.empty_like(x), *args), peers, 2 * x.nbytes, **TOLERANCES[dtype]
    )


@in_both_types("rms norm backward", False)
@in_both_types("layer norm backward", True)
def norm_backward(dtype: torch.dtype, is_centred: bool) -> Race:
    mean, rstd, x, weight, bias = norm_arguments(dtype, is_centred)
    saved = mean, rstd, x, weight
    kernels.layer_norm(torch.empty_like(x), *saved, bias)
    dy, workspace = matrix(dtype) / 64, kernels.Workspace()
    leaves = [each.clone().requires_grad_() if each is not None else None for each in (x, weight, bias)]
    y, wanted = norm_in_torch(*leaves), 2 + is_centred
    own, dx = [each if each is None else torch.empty_like(each) for each in (x, weight, bias)], x.clone()

    def ours():
        kernels.layer_norm_backward(*own, dy, mean, rstd, x, weight, workspace)
        return tuple(own[:wanted])

    def by_triton(parts: int, warps: int):
        sums = x.new_empty((wanted - 1, parts, WIDTH), dtype=torch.float32)
        dbiases = sums[1] if is_centred else None
        peer.norm_backward[parts,](dx, sums[0], dbiases, dy, *saved, len(x), WIDTH, num_warps=warps)
        return dx, *sums.sum(1).to(dtype)

    peers = {"torch": lambda: torch.autograd.grad(y, leaves[:wanted], dy, retain_graph=True)}
    for parts, warps in ((264, 8), (264, 16), (528, 8)):
        peers[f"Triton {parts}/{warps}"] = functools.partial(by_triton, parts, warps)
    return Race(ours, peers, 3 * x.nbytes, **TOLERANCES[dtype])


def classified(dtype: torch.dtype):
    """The log-sum-exps, the logits and the labels."""
    logits = matrix(dtype, CLASSES)
    return logits.float().logsumexp(1), logits, torch.randint(CLASSES, (len(logits),), device="cuda")


@in_both_types("cross-entropy")
def cross_entropy(dtype: torch.dtype) -> Race:
    sums, logits, labels = args = classified(dtype)
    peers = {
        "torch": lambda: functional.cross_entropy(logits, labels, reduction="none"),
        **in_triton(peer.cross_entropy, (len(logits),), sums, *args, CLASSES, 4096),
    }
    ours = into(kernels.cross_entropy, torch.empty_like(sums), *args)
    return Race(ours, peers, logits.nbytes, **TOLERANCES[dtype])


@in_both_types("cross-entropy backward")
def cross_entropy_backward(dtype: torch.dtype) -> Race:
    _, logits, labels = args = classified(dtype)
    dloss, leaf = normal(len(logits), dtype=dtype).float(), logits.clone().requires_grad_()
    loss, grid = (
        functional.cross_entropy(leaf, labels, reduction="none"),
        (triton.cdiv(CLASSES, 4096), len(logits)),
    )
    peers = {
        "torch": lambda: torch.autograd.grad(loss, leaf, dloss, retain_graph=True),
        **in_triton(peer.cross_entropy_backward, grid, logits, dloss, *args, CLASSES, 4096),
    }
    ours = into(kernels.cross_entropy_backward, torch.empty_like(logits), dloss, *args)
    return Race(ours, peers, 2 * logits.nbytes, 5 * TOLERANCES[dtype]["rtol"], 1e-6)


@row("adamw f32")
def adamw() -> Race:
    parameters, gradient = normal(2, NBYTES // 8)
    length, step = len(gradient), torch.ones((), device="cuda")

    def state() -> list[torch.Tensor]:
        return [parameters.clone(), torch.zeros_like(gradient), torch.zeros_like(gradient)]

    def in_torch(p, m, v) -> None:
        options = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 1e-2, "eps": 1e-8}
        torch._fused_adamw_([p], [gradient], [m], [v], [], [step], amsgrad=False, maximize=False, **options)

    peers = {"torch": into(in_torch, *state())}
    for warps in (4, 8):
        launch = peer.adamw[triton.cdiv(length, 1024),]
        peers[f"Triton {warps}"] = into(launch, *state(), gradient, length, 0.1, 0.001, 1024, num_warps=warps)
    return Race(into(kernels.adamw, *state(), gradient, 1), peers, 7 * gradient.nbytes, 1e-5, 1e-6)
