"""Launches inside `jax.jit`."""

import os

import mock_driver
import numpy as np
import pytest

import inbounds as ib

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests need the GPU's memory too.
jax = pytest.importorskip("jax", reason="needs JAX, of the extra `jax`")
jnp = jax.numpy

from inbounds.plugins.jax import custom_op  # noqa: E402


@pytest.fixture(autouse=True)
def on_the_device(device):
    try:
        chosen = jax.devices(device)[0]
    except RuntimeError:
        pytest.skip("needs a JAX with CUDA")
    with jax.default_device(chosen):
        yield


@ib.kernel(opt_level=0)
def reverse_kernel(out, total, x, gain, shift):
    i = ib.global_id()
    out[i] = x[len(x) - 1 - i] * gain + shift[0]
    ib.atomic_add(total, 0, ib.f32(x[i]))


@custom_op({"out": "x", "total": lambda: jnp.full(1, 100.0)})
def reverse(out, total, x, shift, gain=2.0):
    reverse_kernel.forall(len(x))(out, total, x, gain, shift)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_launches_between_the_operations_of_jit_and_vmap(dtype):
    def step(x):
        out, total = reverse(x + 1, jnp.ones(1), gain=3.0)
        return out - 1, total

    x = np.arange(8).reshape(2, 4).astype(dtype)
    out, total = jax.jit(jax.vmap(step))(x)
    assert out.dtype == dtype and out.tolist() == ((x[:, ::-1] + 1) * 3).tolist()
    assert total.tolist() == [[110], [126]]


def test_outside_jit_each_constant_counts():
    x, shift = jnp.ones(2), jnp.array([-0.0])
    signs = [np.signbit(reverse(x, shift, gain)[0][0]) for gain in (0.0, -0.0)]
    assert signs == [False, True]


def test_an_output_may_start_as_an_input_which_stays_as_it_was():
    @custom_op({"out": lambda x: x, "total": lambda: jax.ShapeDtypeStruct((1,), np.float32)})
    def partly(out, total, x, shift):
        reverse_kernel.forall(3)(out, total, x, 1.0, shift)

    assert jax.jit(lambda x: partly(x + 1, jnp.zeros(1))[0])(jnp.arange(4.0)).tolist() == [4, 3, 2, 4]


def test_refusals():
    @custom_op({"out": "x"})
    def swapped(out, x):
        reverse_kernel.forall(1)(x, out, x, 1.0, x)

    with pytest.raises(Exception, match="the kernel writes to it, but it is read-only"):
        jax.jit(swapped)(jnp.ones(1)).block_until_ready()
    with pytest.raises(ib.LaunchError, match=r"inbounds\.plugins\.jax\.custom_op"):
        jax.jit(lambda x: reverse_kernel.forall(1)(x, x, x, 1.0, x))(jnp.ones(1))
    with pytest.raises(TypeError, match=r"output `out` needs a `jax.ShapeDtypeStruct`"):
        custom_op({"out": lambda x: x.shape})(lambda out, x: None)(jnp.ones(1))


def test_on_a_gpu_a_launch_joins_xlas_stream(device, tmp_path):
    """Our own array stands in for XLA's buffer, so that this also runs on a mock of the driver."""
    script = """
        from types import SimpleNamespace
        import inbounds as ib
        from inbounds.plugins.jax import _array
        from inbounds.runtime.memory.buffers import describe

        stream, memory = ib.Stream("cuda"), ib.empty((3, 2), ib.bf16, "cuda")
        array = _array(SimpleNamespace(stream=stream.handle), memory, writable=False)
        seen = describe(array)
        assert (seen.queue.handle, seen.readonly, array.device) == (stream.handle, True, memory.device)
        assert (seen.address, seen.shape, seen.dtype) == (describe(memory).address, (3, 2), ib.bf16.dtype)
    """
    mock_driver.run(tmp_path, script, is_real=device == "cuda")
