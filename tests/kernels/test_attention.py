"""Attention and its gradients against torch in float64."""

import itertools

import pytest
from tensors import BF16, F16, F32, everywhere, on_gpu, outputs, random, torch, use_hopper_tiles

import inbounds as ib
from inbounds import kernels
from inbounds.plugins.torch import attention

TOLERANCES = {F16: 6e-3, BF16: 4e-2, F32: 2e-5, "tf32": 1e-2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def attend(q, k, v, diagonal, scale):
    """Returns the results and the log-sum-exps of (..., heads, length, width)."""
    k, v = (each.repeat_interleave(q.shape[-3] // max(k.shape[-3], 1), -3) for each in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    is_seen = torch.ones_like(scores, dtype=torch.bool)
    is_seen = is_seen if diagonal is None else is_seen.tril(diagonal)
    shares = scores.masked_fill(~is_seen, -1e30).softmax(-1) * is_seen
    return shares @ v, scores.masked_fill(~is_seen, -torch.inf).logsumexp(-1).detach()


def attend_packed(q, k, v, causal, scale, query_offsets, key_offsets):
    out, logsumexp = torch.zeros_like(q), q.new_full((q.shape[1], len(q)), -torch.inf)
    bounds = (itertools.starmap(slice, itertools.pairwise(x.tolist())) for x in (query_offsets, key_offsets))
    for rows, columns in zip(*bounds, strict=True):
        own = [each.transpose(0, 1) for each in (q[rows], k[columns], v[columns])]
        diagonal = len(k[columns]) - len(q[rows]) if causal else None
        results, logsumexp[:, rows] = attend(*own, diagonal, scale)
        out[rows] = results.transpose(0, 1)
    return out, logsumexp


def expected(q, k, v, dout, causal, scale=None, **offsets):
    """Returns the results, the log-sum-exps and the three gradients."""
    leaves = [each.detach().double().requires_grad_() for each in (q, k, v)]
    if offsets:
        out, logsumexp = attend_packed(*leaves, causal, scale, **offsets)
    else:
        out, logsumexp = attend(*leaves, 0 if causal else None, scale)
    return out.detach(), logsumexp, *torch.autograd.grad(out, leaves, dout.double())


def compare(q, k, v, dout, causal, precision="ieee", scale=None, **offsets):
    wanted = expected(q, k, v, dout, causal, scale, **offsets)
    with (
        outputs(q.device, q.dtype, q.shape, q.shape, k.shape, v.shape) as (out, *gradients),
        outputs(q.device, F32, wanted[1].shape) as (logsumexp,),
    ):
        kernels.attention(out, q, k, v, causal, scale, precision=precision, logsumexp=logsumexp, **offsets)
        kernels.attention_backward(
            *gradients,
            dout,
            out,
            logsumexp,
            q,
            k,
            v,
            causal=causal,
            scale=scale,
            precision=precision,
            **offsets,
        )
    tolerance = TOLERANCES["tf32" if precision == "tf32" else q.dtype]
    for name, ours, theirs in zip(
        ["out", "lse", "dq", "dk", "dv"], [out, logsumexp, *gradients], wanted, strict=True
    ):
        size = theirs.abs().max().clamp(min=4).item() / 4 if name[0] == "d" and theirs.numel() else 1
        torch.testing.assert_close(
            ours.double(),
            theirs,
            rtol=tolerance,
            atol=tolerance * size,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def offsets_of(device, query_lengths, key_lengths):
    names = {"query_offsets": query_lengths, "key_offsets": key_lengths}
    return {name: torch.tensor([0, *each], device=device).cumsum(0).int() for name, each in names.items()}


@pytest.mark.parametrize(
    ("device", "dtype", "width", "causal", "precision", "layout"),
    everywhere((F32, 5, True, "ieee", "n"), (F16, 16, False, "ieee", "n"))
    + on_gpu(
        *[(BF16, width, causal, "ieee", "n") for width in (64, 128) for causal in (False, True)],
        (F16, 80, True, "ieee", "n"),
        (F16, 33, True, "ieee", "s"),
        (BF16, 64, False, "ieee", "t"),
        (F32, 128, True, "tf32", "n"),
    ),
)
def test_batches(device, dtype, width, causal, precision, layout):
    sizes = [
        (2, 1, 1, 1, 1),
        (2, 4, 2, 150, 270),
        (1, 3, 1, 141, 9),
        (1, 2, 2, 5, 0),
        (0, 2, 2, 3, 3),
        (1, 0, 1, 3, 5),
    ]
    if device == "cuda":
        sizes += [(1, 2, 1, 0, 5), (3, 16, 4, 1024, 1153)]
    for batch, heads, key_heads, queries, keys in sizes:
        q, dout = (random(device, dtype, batch, heads, queries, width, layout=layout) for _ in range(2))
        k, v = (random(device, dtype, batch, key_heads, keys, width, layout=layout) for _ in range(2))
        compare(q, k, v, dout, causal, precision, scale=-0.2 if keys == 9 else None)


@pytest.mark.parametrize(
    ("device", "dtype", "width", "causal"),
    everywhere((F32, 5, True)) + on_gpu((BF16, 128, True), (F16, 64, False)),
)
def test_packed_sequences(device, dtype, width, causal):
    """Some sequences have no queries or no keys, and the last 70 tokens are in none."""
    lengths = [3, 0, 140, 9, 1, 70, 33, 1], [3, 4, 20, 0, 150, 70, 34, 1]
    if device == "cuda":
        lengths = [[*each, 1000, 517] for each in lengths]
    q, dout = (random(device, dtype, sum(lengths[0]) + 70, 4, width) for _ in range(2))
    k, v = (random(device, dtype, sum(lengths[1]) + 70, 2, width) for _ in range(2))
    for each in q, k, v, dout:
        each[-70:] = torch.nan
    compare(q, k, v, dout, causal, **offsets_of(device, *lengths))


@pytest.mark.parametrize(
    ("device", "dtype", "width", "causal"),
    everywhere((F32, 5, True), (F16, 16, False)) + on_gpu((BF16, 128, True), (BF16, 64, False)),
)
def test_huge_scores(device, dtype, width, causal):
    """Each query has one key that counts. Its share is exactly 1, whatever the rounding of the score."""
    for size in (3e3, 1e4) if dtype == F16 else (300, 1e3, 1e4, 1e5, 1e12):
        q, k, v, dout = (random(device, dtype, 2, 2, 150, width) for _ in range(4))
        k.copy_(torch.nn.functional.normalize(k.float(), dim=-1) * size)
        q.copy_(k)
        with (
            outputs(device, dtype, *[q.shape] * 4) as (out, dq, dk, dv),
            outputs(device, F32, q.shape[:3]) as (logsumexp,),
        ):
            kernels.attention(out, q, k, v, causal, 0.3, logsumexp=logsumexp)
            kernels.attention_backward(dq, dk, dv, dout, out, logsumexp, q, k, v, causal=causal, scale=0.3)
        torch.testing.assert_close((out, dv), (v, dout), rtol=1e-6, atol=0)
        assert dq.abs().max() < 1e-5 * size and dk.abs().max() < 1e-5 * size  # Two orders of one sum differ.


def test_gradients_may_interleave_in_one_buffer(device):
    q, k, v, dout = (random(device, F32, 2, 2, 37, 5) for _ in range(4))
    out, logsumexp, *wanted = (each.float() for each in expected(q, k, v, dout, True))
    gradients = q.new_empty(2, 37, 3, 2, 5).permute(2, 0, 3, 1, 4).unbind()
    kernels.attention_backward(*gradients, dout, out, logsumexp, q, k, v, causal=True)
    torch.testing.assert_close(gradients, wanted, rtol=2e-5, atol=2e-5)


def test_the_options_of_other_libraries_are_refused():
    q = torch.zeros(1, 1, 2, 4)
    with pytest.raises(TypeError, match="takes 3 positional arguments"):
        attention(q, q, q, 0.1)
    for causal in 0.1, None, "no", 1, q:
        with pytest.raises(TypeError, match="`causal` must be True or False"):
            attention(q, q, q, causal=causal)
        with pytest.raises(TypeError, match="`causal` must be True or False"):
            kernels.attention(q.clone(), q, q, q, causal)


def test_nans_stay_in_their_sequence(device):
    q, k, v = (random(device, F32, 30, 2, 5) for _ in range(3))
    k[10:20] = v[10:20] = torch.nan
    with outputs(device, F32, q.shape, (2, 30)) as (out, logsumexp):
        kernels.attention(out, q, k, v, True, logsumexp=logsumexp, **offsets_of(device, [10] * 3, [10] * 3))
    assert out.isnan().any(2).any(1).tolist() == [False] * 10 + [True] * 10 + [False] * 10


def test_the_tiles_of_a_hopper_on_the_cpu(monkeypatch):
    use_hopper_tiles(monkeypatch)
    q, k, v = (random("cpu", F16, 1, 2, length, 128) for length in (150, 270, 270))
    with outputs("cpu", F32, q.shape) as (out,):
        kernels.attention(out, q, k, v, True)
    torch.testing.assert_close(out.double(), expected(q, k, v, q, True)[0], rtol=6e-3, atol=6e-3)


@pytest.mark.parametrize("offsets", [[1, 4, 8], [0, 5, 4], [0, 4, 10], [0, -1, 8]], ids=str)
def test_bad_offsets_raise(offsets, device):
    q, good = random(device, F32, 9, 2, 5), offsets_of(device, [4, 4], [4, 4])
    for name in good:
        bad = good | {name: torch.tensor(offsets, device=device).int()}
        with (
            pytest.raises(ib.AssertError, match=rf"`{name}(` must start with 0|\[\d\]` is)"),
            outputs(device, F32, q.shape, (2, 9)) as made,
        ):
            kernels.attention(made[0], q, q, q, True, logsumexp=made[1], **bad)
            ib.synchronize()


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_torch_operator(is_packed, device):
    """With `aot_eager`, torch traces both passes as it does for any compiler."""
    shapes = [(13, 4, 5), (15, 2, 5), (15, 2, 5)] if is_packed else [(2, 4, 7, 5), (2, 2, 9, 5), (2, 2, 9, 5)]
    leaves = [random(device, F32, *shape).requires_grad_() for shape in shapes]
    offsets = offsets_of(device, [6, 7], [9, 6]) if is_packed else {}
    wanted, _, *gradients = expected(*leaves, torch.ones_like(leaves[0]), True, **offsets)
    for function in attention, torch.compile(attention, fullgraph=True, backend="aot_eager"):
        out = function(*leaves, causal=True, **offsets)
        found = out, *torch.autograd.grad(out.sum(), leaves)
        torch.testing.assert_close(found, (wanted, *gradients), rtol=2e-5, atol=2e-5, check_dtype=False)


def test_arguments_that_do_not_fit_are_refused():
    q, k, offsets = torch.zeros(1, 3, 2, 4), torch.zeros(1, 2, 2, 4), torch.tensor([0, 1])
    out, logsumexp = torch.zeros_like(q), torch.zeros(1, 3, 2)
    with pytest.raises(ValueError, match=r"of those of `k`, not 3 and 2; as \(batch, heads, length"):
        kernels.attention(out, q, k, k)
    for keys, values, message in [
        (q, q[..., :2], "`v` must have the shape of `k`"),
        (q[..., :2], q[..., :2], "the width of `q`"),
        (torch.cat([q, q]), torch.cat([q, q]), "the batch size of `q`"),
        (q[0], q[0], "4 axes without offsets"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernels.attention(out, q, keys, values)
    with pytest.raises(ValueError, match="need both"):
        kernels.attention(out[0], q[0], q[0], q[0], query_offsets=offsets)
    with pytest.raises(ValueError, match=r"`key_offsets` must have the shape \(2,\)"):
        kernels.attention(out[0], q[0], q[0], q[0], query_offsets=offsets, key_offsets=offsets[:1])
    with pytest.raises(ValueError, match=r"`logsumexp` must have the shape \(1, 3, 2\)"):
        kernels.attention(out, q, q, q, logsumexp=logsumexp[0])
    with pytest.raises(TypeError, match="`dout` must have the dtype of `q`"):
        kernels.attention_backward(out, out, out, q.half(), q, logsumexp, q, q, q)
    with pytest.raises(TypeError, match="`logsumexp` must be at least f32"):
        kernels.attention_backward(out, out, out, q, q, logsumexp.half(), q, q, q)
    with pytest.raises(ib.LaunchError, match="overlaps"):
        kernels.attention_backward(out, out, out.clone(), q, q, logsumexp, q, q, q)
