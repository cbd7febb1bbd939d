"""Products and attention on our own arrays, for the GPUs on which torch has no tensors."""

import numpy as np
import pytest
from gpus import GPU

import inbounds as ib
from inbounds import kernels

pytestmark = pytest.mark.parametrize("device", [GPU])


def arrays(device, dtype, *shapes):
    """Random arrays on the device, then the same in f64 on the host."""
    chance = np.random.default_rng(0)
    hosts = [chance.standard_normal(shape).astype(dtype) for shape in shapes]
    return [ib.to_device(each, device) for each in hosts], [each.astype(float) for each in hosts]


@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"), [("f2", "ieee", 1e-4), ("f4", "tf32", 0.1), ("f4", "ieee", 1e-4)]
)
def test_matmul(device, dtype, precision, tolerance):
    factors, (a, b) = arrays(device, dtype, (2, 70, 133), (133, 99))
    kernels.matmul(out := ib.empty((2, 70, 99), "f4", device), *factors, precision)
    np.testing.assert_allclose(out.numpy(), a @ b, atol=tolerance)


@pytest.mark.parametrize(("dtype", "width"), [("f2", 64), ("f4", 128)])
def test_attention_and_its_gradients(device, dtype, width):
    (*inputs, gradient), (q, k, v, dout) = arrays(device, dtype, *[(1, 2, 45, width)] * 4)
    out, *gradients = (ib.empty(q.shape, dtype, device) for _ in range(4))
    kernels.attention(out, *inputs, logsumexp=(logsumexp := ib.empty(q.shape[:3], "f4", device)))
    kernels.attention_backward(*gradients, gradient, out, logsumexp, *inputs)
    shares = np.exp(q @ k.mT * width**-0.5)
    shares /= shares.sum(-1, keepdims=True)
    dscores = shares * (dout @ v.mT - (dout * (shares @ v)).sum(-1, keepdims=True)) * width**-0.5
    expected = shares @ v, dscores @ k, dscores.mT @ q, shares.mT @ dout
    np.testing.assert_allclose([each.numpy() for each in (out, *gradients)], expected, atol=0.02)
