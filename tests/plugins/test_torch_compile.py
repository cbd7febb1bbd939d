"""Plain launches under `torch.compile`."""

import collections
import enum
import inspect

import numpy as np
import pytest

import inbounds as ib

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("torch_has_the_device")
both_backends = pytest.mark.parametrize("backend", ["eager", "aot_eager"])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@ib.kernel(opt_level=0)
def product(out, a, b, scale=1.0):
    i = ib.global_id()
    if i < len(out):
        out[i] = a[i] * b[i] * scale


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.empty_like(x)
        product.forall(x.shape[0])(out, x, x)
        ctx.save_for_backward(x)
        return out

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        out = torch.empty_like(x)
        product[(x.numel() + 31) // 32, 32](out, x, grad, scale=2.0)
        return out


@both_backends
def test_an_autograd_function_compiles_once_for_all_sizes(device, backend):
    loss = torch.compile(lambda x: (Square.apply(x) * 3).sum(), fullgraph=True, dynamic=True, backend=backend)
    for size, stance in (5, "default"), (70, "fail_on_recompile"):
        x = torch.arange(size, dtype=torch.float32, device=device, requires_grad=True)
        with torch.compiler.set_stance(stance):
            (total := loss(x)).backward()
        assert total == (3 * x * x).sum() and torch.equal(x.grad, 6 * x)
        assert x._version == 0


Pair = collections.namedtuple("Pair", "first second")


@ib.struct
class Ramp:
    data: ib.Array
    step: ib.Const


@ib.function
def double(x):
    return 2 * x


@ib.kernel(opt_level=0)
def mixed(out, ramp, pair, rows, function, dtype, count: ib.Const):
    i = ib.thread_id()
    for _ in ib.unroll(range(count)):
        ramp.data[i] += ramp.step
    rows[1][i] = pair.second
    out[i] = function(pair.first[i]) + dtype(2.5)


@both_backends
def test_every_kind_of_argument_and_writes_to_inputs_and_views(device, backend):
    prepared = product.forall(32)

    def step(x, counts, rows):
        wide = x.new_zeros(64)
        piece = ib.partition(wide[32:], 32)
        mixed.tiled(32)(piece, Ramp(counts, 5), Pair(x, 7), rows, double, ib.i32, count=len(rows))
        prepared(x, x, wide[32:])
        return wide + 1

    def results(function):
        x, counts, *rows = (torch.arange(32.0, device=device) for _ in range(4))
        return torch.cat([function(x, counts, rows), x, counts, *rows]).tolist()

    assert results(torch.compile(step, fullgraph=True, backend=backend)) == results(step)


@ib.kernel(opt_level=0)
def by_row_length(pairs, triples, a):
    i = ib.global_id()
    row = a[i] + a[i]
    if len(row) == 2:
        pairs[i] = row[1]
    else:
        triples[i] = (np.eye(3, dtype=np.float32) @ row)[2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_what_is_written_may_depend_on_the_length_of_rows(device, dynamic):
    def step(a):
        pairs, triples = a.new_zeros(len(a)), a.new_zeros(len(a))
        by_row_length.forall(len(a))(pairs, triples, a)
        return torch.cat([pairs, triples]) + 1

    compiled = torch.compile(step, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for length in 3, 2:
        a = torch.arange(6.0 * length, device=device).reshape(6, length)
        assert compiled(a).tolist() == step(a).tolist()


class Sign(enum.IntEnum):
    PLUS = 1
    MINUS = -1


@ib.function
def halve(x):
    return x / 2


@ib.kernel(opt_level=0)
def evaluate(out, function, table, dtype, sign):
    out[0] = dtype(function(table[0]) * sign).real


@ib.kernel(opt_level=0)
def seven(out, function, table, dtype, sign):
    out[0] = 7


def test_another_kernel_or_constant_compiles_again(device):
    def step(x, kernel, launch, *constants):
        out = x.new_zeros(2)
        kernel.forall(1)(out, *constants)
        launch(out[1:], *constants)
        return out

    compiled = torch.compile(step, fullgraph=True, backend="eager")
    x = torch.zeros(1, device=device)
    args = [evaluate, evaluate.forall(1), double, ib.table([1.5]), ib.i32, Sign.PLUS]
    assert compiled(x, *args).tolist() == [3, 3]
    for position, value, expected in [
        (2, halve, [0, 0]),
        (3, ib.table([5.0]), [2, 2]),
        (4, ib.complex64, [2.5, 2.5]),
        (5, Sign.MINUS, [-2.5, -2.5]),
        (1, seven.forall(1), [-2.5, 7]),
        (0, seven, [7, 7]),
    ]:
        args[position] = value
        assert compiled(x, *args).tolist() == expected


WRITES_BOTH = False


@ib.kernel(opt_level=0)
def store_then_load(a, b, out):
    a[1] = 5
    out[0] = b[0]
    if WRITES_BOTH:
        b[0] = 1


def test_aliases_faults_and_changed_globals(device, monkeypatch):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def run(x, other=None):
        x, out = x + 1, x.new_empty(1)
        store_then_load.forall(1)(x, x[1:] if other is None else other, out)
        return out

    x = torch.zeros(2, device=device)
    assert (run(x).item(), run(x, x).item()) == (5, 0)
    with pytest.raises(ib.BoundsError, match=r"a\[1\] = 5"):
        run(x[:1].clone(), x)
        ib.synchronize()
    monkeypatch.setitem(globals(), "WRITES_BOTH", True)
    with pytest.raises(ib.LaunchError, match="writes a tensor that it only read"):
        run(x, x)


def test_other_arguments_break_the_graph():
    weights = ib.zeros(3, np.float32) + 2

    @torch.compile(backend="eager")
    def run(x):
        launch, out = product.forall(3), torch.empty_like(x)
        launch(out, x + 1, weights)
        assert isinstance(launch.explain(out, x, weights), ib.Report)
        return out + 1

    assert run(torch.ones(3)).tolist() == [5, 5, 5]


@ib.mutates("outputs")
def multiply(a, b, *, outputs, scale=1.0):
    for out in outputs:
        product.forall(ib.array_info(a).shape[0])(out, a, b, scale)


def test_a_declared_function_is_called_and_not_traced(device):
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def run(x):
        both = x.new_empty(2, x.shape[0])
        multiply(x, b=x + 1, outputs=(both[0], both[1]), scale=2.0)
        return both.sum(0)

    for size, stance in (5, "default"), (70, "fail_on_recompile"):
        x = torch.arange(size, dtype=torch.float32, device=device)
        with torch.compiler.set_stance(stance):
            assert torch.equal(run(x), 4 * x * (x + 1))
        assert x._version == 0
    with pytest.raises(TypeError, match="has no parameter `out`"):
        ib.mutates("out")(multiply)


def test_the_library(device):
    def step(a, workspace):
        out = a.new_empty(3, 3)
        for _ in range(2):  # After a break in a loop, Dynamo starts afresh at each function that is called.
            ib.kernels.matmul(out, a, a.T, workspace=workspace)
        return out * 2

    a = torch.arange(15.0, device=device).reshape(3, 5)
    for workspace in None, ib.kernels.Workspace():
        compiled = torch.compile(step, fullgraph=workspace is None, backend="aot_eager")
        assert torch.equal(compiled(a, workspace), 2 * a @ a.T)


def test_every_function_of_the_library_declares_what_it_writes():
    functions = [getattr(ib.kernels, name) for name in ib.kernels.__all__]
    assert {each.__code__ for each in functions if inspect.isfunction(each)} == {multiply.__code__}
