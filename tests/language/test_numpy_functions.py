"""NumPy's functions of numbers give NumPy's values and types."""

import numpy as np
import pytest
from harness import assert_same, product

import inbounds as ib

SPECIAL = [0.0, -0.0, 0.5, -1.0, 2.5, -3.75, 100.125, np.inf, -np.inf, np.nan]


def exact(x, y):
    return (
        *(np.sqrt(x), np.abs(x), np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.round(x, 1)),
        *(np.sign(x), np.signbit(x), np.square(x), np.reciprocal(x), np.negative(x), np.copysign(x, y)),
        *(
            np.minimum(x, y) + 0,
            np.maximum(x, y) + 0,
            np.fmin(x, y) + 0,
            np.fmax(x, y) + 0,
            np.maximum(x, 0.1),
        ),
        *(np.clip(x, -1, 0.7), np.clip(x, None, y) + 0, np.where(x > y, x, 0.1), np.heaviside(x, y)),
        *(np.isnan(x), np.isinf(x), np.isfinite(x), np.isclose(x, y), np.nan_to_num(x, nan=2)),
        *(np.mod(x, y), np.fmod(x, y), np.divide(x, y), np.logical_xor(x, y), np.logical_not(x)),
        *(x * np.pi, x * np.sqrt(2), np.sqrt(x) * 0.1, np.float32(x), np.less(x, np.inf)),
    )


def rounded(x, y):
    return (
        *(np.exp(x), np.log(x), np.log1p(x), np.tanh(x), np.arctan2(x, y), np.hypot(x, y), np.arcsin(x)),
        *(np.power(abs(x), y), np.logaddexp(x, y), np.sinc(x), np.deg2rad(x), np.degrees(x), np.exp(-np.inf)),
    )


def integers(k, m):
    return (
        *(np.abs(k), np.sign(k), np.minimum(k, m), np.clip(k, 0, 3), np.where(k, m, 7), np.floor(k)),
        *(np.fmod(k, m), np.mod(k, m), np.sqrt(np.abs(k)), np.sqrt(np.int16(m * m + 1)), np.round(k)),
        np.maximum(k, 1) * np.float32(0.1),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_functions(backend, dtype):
    backend.check(exact, *product(*[np.array(SPECIAL, dtype)] * 2), dtype=np.float64)


def test_functions_of_integers(backend):
    backend.check(integers, *product(np.arange(-5, 6), np.array([-3, 2, 4])), dtype=np.float64)


@ib.kernel
def tabulate(out, x, y):
    i = ib.global_id()
    out[i] = ROUNDED(x[i], y[i])


ROUNDED = ib.function(rounded)


def test_rounded_functions(backend):
    x, y = product(*[np.array(SPECIAL, np.float32)] * 2)
    with np.errstate(all="ignore"):
        expected = np.array([rounded(*pair) for pair in zip(x, y, strict=True)], np.float32)
    out = np.zeros_like(expected)
    backend.forall(tabulate, len(x))(out, x, y)
    np.testing.assert_allclose(out, expected, rtol=2e-6, atol=1e-7)


def activation(x):
    return np.where(x > 0, np.sqrt(np.abs(x)), np.clip(x, -2, a_max=-1) * np.sqrt(4.0))


@ib.kernel
def on_tiles(out, x, function: ib.Const):
    tile = function(ib.tiles(x, (32,))[0])
    ib.tiles(out, (32,))[0] = tile + np.sum(np.isnan(tile))


def test_tiles_and_no_f64(block_backend):
    x, out = np.arange(-16, 16, dtype=np.float32), np.zeros(32, np.float32)
    function = ib.function(activation)
    block_backend.grid(on_tiles, 1, 32)(out, x, function)
    assert_same(out, activation(x).astype(np.float32))
    assert not on_tiles[1, 32].explain(out, x, function).f64


CHOSEN = np.floor


def test_another_function_in_a_global_compiles_again(monkeypatch):
    @ib.kernel
    def apply(x):
        x[0] = CHOSEN(x[1])

    x = np.array([0, 1.5])
    for function in (np.floor, np.ceil):
        monkeypatch.setitem(globals(), "CHOSEN", function)
        apply.forall(1)(x)
        assert x[0] == function(1.5)
