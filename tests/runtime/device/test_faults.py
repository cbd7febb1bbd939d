"""When a fault is raised, what it says, and what survives it."""

import pickle

import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu
from harness import DELAY, cuda_torch, delay, fill_late, out_of_bounds

import inbounds as ib


@ib.kernel
def scatter(out, source, read_at, write_at):
    i = ib.global_id()
    value = source[read_at[i]]
    out[1, write_at[i]] = value


@ib.kernel
def poke(a, k, trips):
    a[k + delay(trips)] = 1


def faulty_launches(count):
    """Seeded arguments for `scatter` of which one thread's are bad, with the fault that they must give."""
    rng = np.random.default_rng(16)
    for _ in range(count):
        threads, length = rng.integers(1, 600, 2).tolist()
        out, source = np.zeros((2, threads), np.int32), np.ones(length, np.int32)
        read_at, write_at = rng.integers(0, length, threads), rng.permutation(threads)
        indices, access, shape = [
            (read_at, "source[read_at[i]]", source.shape),
            (write_at, "out[1, write_at[i]]", out.shape),
        ][rng.integers(2)]
        distance = int(rng.integers(1 << rng.choice([0, 5, 33, 62])))
        index = indices[rng.integers(threads)] = [shape[-1] + distance, -1 - distance][rng.integers(2)]
        yield (out, source, read_at, write_at), out_of_bounds(access, index, shape)


def test_a_thousand_faults_in_one_process(backend):
    for args, expected in faulty_launches(len(backend.thin(np.empty(1000)))):
        with expected:
            backend.forall(scatter, len(args[2]))(*args)
    out, order = np.zeros((2, 5), np.int32), np.arange(5)
    backend.forall(scatter, 5)(out, order.astype(np.int32), order, 4 - order)
    assert out[1].tolist() == [4, 3, 2, 1, 0]


@pytest.mark.gpu
def test_torch_works_after_a_thousand_faults_in_its_tensors():
    """Trap 37."""
    torch = cuda_torch()
    bystander = torch.arange(1000, device="cuda")
    for args, expected in faulty_launches(1000):
        padded = [torch.from_numpy(np.pad(a.ravel(), 64, constant_values=-7)).cuda() for a in args]
        with expected:
            scatter.forall(len(args[2]))(
                *(t[64:-64].view(a.shape) for t, a in zip(padded, args, strict=True))
            )
            ib.synchronize()
        for after in (tensor.cpu().numpy() for tensor in padded):
            assert (after[:64] == -7).all() and (after[-64:] == -7).all()
    assert (bystander * 2).sum().item() == 999 * 1000


def test_a_fault_is_raised_once_and_names_its_launch(device):
    a = ib.zeros(4, np.int32, device)
    fill_late.forall(4)(a, 0, 0)
    with out_of_bounds("a[k + delay(trips)]", 4, (4,), match="in poke"):
        poke.forall(1)(a, 4, DELAY // 8)
        fill_late.forall(4)(a, 2, 0)
        ib.synchronize()
    ib.synchronize()
    fill_late.forall(4)(a, 3, 0)
    assert a.numpy().tolist() == [3] * 4


def test_a_cpu_launch_raises_at_once():
    with out_of_bounds("a[k + delay(trips)]", 4, (4,)):
        poke.forall(1)(np.zeros(4), 4, 0)


COLLECTORS = {
    "synchronize": lambda stream, a: ib.synchronize(),
    "device": lambda stream, a: ib.synchronize(GPU_NAME),
    "stream": lambda stream, a: stream.synchronize(),
    "event": lambda stream, a: ib.Event(GPU_NAME).record().synchronize(),
    "numpy": lambda stream, a: a.numpy(),
    "copy": lambda stream, a: ib.copy(np.zeros(4, np.int32), a),
}


@any_gpu
@pytest.mark.parametrize("collector", COLLECTORS)
def test_every_wait_collects_a_fault(collector):
    a, stream = ib.zeros(4, np.int32, GPU_NAME), ib.Stream(GPU_NAME)
    with stream:
        poke.forall(1)(a, 9, DELAY)
        with out_of_bounds("a[k + delay(trips)]", 9, (4,)):
            COLLECTORS[collector](stream, a)
        COLLECTORS[collector](stream, a)


@any_gpu
def test_reading_an_array_back_collects_the_fault_of_the_stream_that_wrote_it():
    a, stream = ib.zeros(4, np.int32, GPU_NAME), ib.Stream(GPU_NAME)
    with stream:
        poke.forall(1)(a, 9, DELAY)
    with out_of_bounds("a[k + delay(trips)]", 9, (4,)):
        a.numpy()


@any_gpu
def test_a_later_launch_collects_a_fault():
    a = ib.zeros(4, np.int32, GPU_NAME)
    poke.forall(1)(a, 9, 0)
    with out_of_bounds("a[k + delay(trips)]", 9, (4,)):
        for _ in range(100_000):
            poke.forall(1)(a, 0, 0)


@any_gpu
def test_a_stream_keeps_only_its_first_fault():
    a = ib.zeros(4, np.int32, GPU_NAME)
    poke.forall(1)(a, 5, 4 * DELAY)
    poke.forall(1)(a[:2], 6, 0)
    with out_of_bounds("a[k + delay(trips)]", 5, (4,)):
        ib.synchronize()
    ib.synchronize()


@any_gpu
def test_each_stream_has_its_own_fault():
    jobs = [(ib.Stream(GPU_NAME), ib.zeros(4, np.int32, GPU_NAME), k) for k in (5, 0, 6)]
    for stream, a, k in jobs:
        with stream:
            poke.forall(1)(a, k, DELAY // 8)
    jobs[1][0].synchronize()
    for stream, _, k in jobs[::-2]:
        with out_of_bounds("a[k + delay(trips)]", k, (4,)):
            stream.synchronize()


@any_gpu
def test_a_fault_outlives_its_kernel_and_its_stream():
    @ib.kernel
    def doomed(a):
        a[4 + delay(DELAY)] = 1

    with ib.Stream(GPU_NAME):
        doomed.forall(1)(ib.zeros(4, np.int32, GPU_NAME))
    del doomed
    with out_of_bounds("a[4 + delay(DELAY)]", 4, (4,)):
        ib.synchronize()


@ib.kernel
def fails(a, kind: ib.Const):
    if kind is ib.BoundsError:
        a[0] = len(a[1:9])
    elif kind is ib.DivisionError:
        a[0] = 1 // a[1]
    elif kind is ib.AssertError:
        assert a[0], "not set"
    else:
        a[0.5] = 1


@pytest.mark.parametrize(
    "kind", [ib.BoundsError, ib.DivisionError, ib.AssertError, ib.CompileError, ib.LaunchError]
)
def test_errors_survive_pickling(kind):
    with pytest.raises(kind) as caught:
        fails.forall(-1 if kind is ib.LaunchError else 1)(np.zeros(2, np.int32), kind)
    error = caught.value
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
    assert isinstance(copy, ib.Error)
    assert kind.__module__ == "inbounds"
