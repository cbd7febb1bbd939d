"""No test depends on a time: a candidate wins because it is the only one that can run."""

import inspect
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu

import inbounds as ib
from inbounds.runtime.memory import copies
from inbounds.runtime.tuning import trials

pytestmark = pytest.mark.opt_level(0)


@pytest.fixture(autouse=True)
def own_choices(tmp_path):
    with ib.settings.override(cache_dir=str(tmp_path / "cache")):
        yield


@pytest.fixture
def tried(monkeypatch):
    """The choices that have been timed."""
    found, original = [], trials._try
    monkeypatch.setattr(trials, "_try", lambda *args: found.append(args[1]) or original(*args))
    return found


@ib.kernel
def add_kernel(out, a, run: ib.Const):
    for k in ib.unroll(range(run)):
        if (i := ib.global_id() * run + k) < len(out):
            out[i] += a[i]


def make_add(**options):
    @ib.autotune(run=(1, 2), **options)
    def add(out, a, step=0, *, run):
        add_kernel.forall(-(-len(out) // run))(out, a, run)
        return run

    return add


def counting(device, length=100, dtype=np.int32):
    return ib.to_device(np.arange(length, dtype=dtype), device)


def test_a_kernel_that_works_in_place_runs_once(device, tried):
    add, out = make_add(), counting(device)
    assert add(out, counting(device)) == add.tune(out, out)["run"]
    assert np.array_equal(out.numpy(), 2 * np.arange(100))
    assert tried == [{"run": 1}, {"run": 2}]


def test_the_least_time_wins(monkeypatch):
    times = iter([3.0, 1.0, 2.0, 1.0])
    monkeypatch.setattr(trials, "_best_time", lambda _: next(times))
    tuned = ib.autotune([{"a": 1}, {"a": 2}], b=("x", "y"))(lambda array, a, b: (a, b))
    assert tuned(np.zeros(1)) == (1, "y")


@ib.kernel
def double_tiles(piece):
    piece.store(piece.load() * 2)


def test_every_form_of_launch_and_scratch_memory(device):
    @ib.autotune([{"threads": 32, "tile": 64}, {"threads": 64, "tile": 128}])
    def work(a, threads, tile):
        scratch = ib.zeros(len(a), np.int32, device)
        add_kernel[-(-len(a) // threads), threads](scratch, a, 1)
        double_tiles.tiled(threads)(ib.partition(scratch, tile))
        add_kernel.forall(len(a))(a, scratch, 1)

    work(a := counting(device))
    assert np.array_equal(a.numpy(), 3 * np.arange(100))


@ib.kernel
def scramble(items, grid):
    for n in range(len(items)):
        items[n][0] += 1
    grid[0, 1] += items[0][1] + 1


def test_overlapping_strided_and_listed_arrays_keep_no_trace(device):
    memory, hidden = counting(device, 200), counting(device)
    packed = ib.pack([np.arange(3, dtype=np.int32)] * 2, device)

    @ib.autotune(run=(1, 2))
    def work(items, grid, run):
        scramble.forall(1)(items, grid)
        scramble.forall(1)(packed, grid)
        add_kernel.forall(20)(hidden[::-3], items[0], run)
        ib.copy(hidden[:5], memory[50:55])

    found = work.trials([memory[::2], memory[7::3]], memory.reshape(10, 20).T[::2])
    assert [(each.choice["run"], each.error) for each in found] == [(1, None), (2, None)]
    assert all(0 < each.seconds < math.inf for each in found)
    assert np.array_equal(memory.numpy(), np.arange(200)) and np.array_equal(hidden.numpy(), np.arange(100))
    assert [item.numpy().tolist() for item in packed] == [[0, 1, 2]] * 2


def test_what_another_library_does_leaves_no_trace(device):
    torch = pytest.importorskip("torch")

    @ib.autotune(run=(1, 2))
    def work(arrays, run):
        arrays["a"].mul_(2)
        add_kernel.forall(len(arrays["out"]))(arrays["out"], arrays["a"], run)

    out, a = torch.ones(2, 9, dtype=torch.int32, device=device)
    work({"out": out, "a": a})
    assert (out.tolist(), a.tolist()) == ([3] * 9, [2] * 9)


@pytest.mark.parametrize("is_argument", [True, False])
def test_memory_that_a_resized_tensor_has_left_is_not_touched(device, is_argument, monkeypatch):
    torch = pytest.importorskip("torch")
    out, a = (torch.ones(9, dtype=torch.int32, device=device) for _ in range(2))
    left, copy, after = out.data_ptr(), copies.copy, []
    monkeypatch.setattr(copies, "copy", lambda *pair: after.extend(b.address for b in pair) or copy(*pair))

    @ib.autotune(run=(1, 2))
    def work(a, unused, run):
        add_kernel.forall(9)(out, a.mul_(2), run)
        out.resize_(1 << 20)
        after.clear()

    with pytest.raises(ValueError, match=r"shape \(9,\) was resized"):
        work(a, out if is_argument else None)
    assert after
    assert left not in after
    assert a.tolist() == out[:9].tolist() == [1] * 9


def test_an_op_that_the_function_returns_is_what_is_timed(device):
    @ib.autotune(extra=(1, 0))
    def work(out, extra):
        return add_kernel.forall(len(out)).op(out, a[extra:], 1)

    out, a = counting(device), counting(device)
    with pytest.warns(RuntimeWarning, match="faulted with {'extra': 1}"):
        op = work(out)
    assert np.array_equal(out.numpy(), np.arange(100))
    op.sync()
    assert np.array_equal(out.numpy(), 2 * np.arange(100))


def test_the_tile_of_a_partition_counts(tried):
    double = ib.autotune(threads=(32,))(lambda piece, threads: double_tiles.tiled(threads)(piece))
    for tile in (64, 128, 64):
        double(ib.partition(np.ones(9, np.int32), tile))
    assert len(tried) == 2


class Adder:
    def __init__(self, a):
        self.a = a

    @ib.autotune(run=(1, 2))
    def add_to(self, out, run):
        add_kernel.forall(-(-len(out) // run))(out, self.a, run)


def test_methods_and_pickling():
    adder, out = Adder(counting("cpu")), counting("cpu")
    assert adder.add_to.tune(out) in [trial.choice for trial in adder.add_to.trials(out)]
    adder.add_to(out)
    assert np.array_equal(out, 2 * np.arange(100))
    assert pickle.loads(pickle.dumps(Adder.add_to)) is Adder.add_to


def test_the_signature_leaves_out_what_is_chosen():
    def work(a: "int", run, b, *rest, threads, c=1, **others): ...

    tuned = ib.autotune([{"threads": 32}], run=(1, 2))(work)
    assert str(inspect.signature(tuned)) == "(a: int, *, b, c=1, **others)"


def test_a_tuned_function_makes_an_operator_of_torch():
    torch = pytest.importorskip("torch")
    from inbounds.plugins.torch import custom_op

    @custom_op("tuning::copy", outputs={"out": "a"})
    @ib.autotune(run=(1, 2))
    def copy(out, a, run):
        add_kernel.forall(-(-len(out) // run))(out.zero_(), a, run)

    assert copy(torch.arange(5, dtype=torch.int32)).tolist() == [0, 1, 2, 3, 4]


@ib.kernel
def push(stack, top, bug: ib.Const):
    ib.require(bug != "launch" or len(stack) == 0)
    if bug == "compile":
        stack[0, 0] = 1
    top[0] += 1
    stack[top[0] + (bug == "fault")] = 7


def make_push(*bugs):
    return ib.autotune(bug=bugs)(lambda stack, top, bug: push.forall(1)(stack, top, bug))


def test_candidates_that_fail_are_left_out(device):
    """A second push would fault too, so every run must start from the caller's contents."""
    tuned, stack, top = (
        make_push("compile", "fault", "launch", None),
        counting(device, 2),
        counting(device, 1),
    )
    errors = [type(each.error) for each in tuned.trials(stack, top)]
    assert errors == [ib.CompileError, ib.BoundsError, ib.LaunchError, type(None)]
    with pytest.warns(RuntimeWarning, match="faulted with {'bug': 'fault'}") as caught:
        tuned(stack, top)
    assert [each.filename for each in caught] == [__file__]
    assert (stack.numpy().tolist(), top.numpy().tolist()) == ([0, 7], [1])


def test_if_all_fail_the_first_error_is_raised(device):
    stack, top = counting(device, 2), counting(device, 1)
    with pytest.raises(ib.BoundsError, match="No candidate"):
        make_push("fault", "launch")(stack, top)
    assert (stack.numpy().tolist(), top.numpy().tolist()) == ([0, 1], [0])


@any_gpu
def test_an_earlier_fault_is_not_blamed_on_a_candidate(tried):
    out, a = counting(GPU_NAME), counting(GPU_NAME)
    push.forall(1)(counting(GPU_NAME, 2), counting(GPU_NAME, 1), "fault")
    with pytest.raises(ib.BoundsError, match="stack"):
        make_add()(out, a)
    assert not tried


def test_an_interruption_leaves_no_trace(monkeypatch):
    def interrupted(replay):
        replay.steps[0].run()
        raise KeyboardInterrupt

    monkeypatch.setattr(trials.Replay, "run_on_host", interrupted)
    out = counting("cpu")
    with pytest.raises(KeyboardInterrupt):
        make_add()(out, out)
    assert np.array_equal(out, np.arange(100))


def test_which_calls_share_a_choice(device, tried):
    def tunes(add, *args, **keywords):
        tried.clear()
        add(*args, **keywords)
        return bool(tried)

    add, a = make_add(), counting(device)
    assert tunes(add, a, a, 1)
    assert not tunes(add, counting(device), step=2, a=a)
    assert tunes(add, a[:50], a, 1) and tunes(add, a[::2], a, 1)
    add = make_add(key=lambda out, a: len(out) > 60)
    assert tunes(add, a, a) and not tunes(add, a[:70], a) and tunes(add, a[:50], a)
    assert tunes(add, a, counting(device, dtype=np.uint8))


def test_choices_are_kept_on_disk_and_damage_is_a_miss(tried):
    a = counting("cpu")
    assert make_add().tune(a, a) == make_add().tune(a, a) and len(tried) == 2
    (entry,) = Path(ib.settings.cache_dir).glob("*.choice")
    entry.write_bytes(entry.read_bytes()[:-1])
    make_add().tune(a, a)
    assert len(tried) == 4
    with ib.settings.override(cache=False):
        make_add().tune(a, a)
    assert len(tried) == 6


def test_another_kernel_is_tuned_again(tried):
    @ib.kernel
    def other(out, a, run: ib.Const):
        out[0] = run

    for kernel, count in (add_kernel, 1), (other, 2), (add_kernel, 2):
        tuned = ib.autotune(run=[1])(lambda a, run: kernel.forall(1)(a, a, run))  # noqa: B023
        tuned(counting("cpu"))
        assert len(tried) == count


def test_a_graph_needs_a_known_choice(device):
    out, a = counting(device), counting(device)
    with pytest.raises(ib.CaptureError, match=r"add\.tune"), ib.graph(device):
        make_add()(out, a)
    make_add().tune(out, a)
    with ib.graph(device) as graph:
        make_add()(out, a)
    graph.launch().sync()
    assert np.array_equal(out.numpy(), 2 * np.arange(100))


@pytest.mark.gpu
def test_a_graph_of_torch_needs_a_known_choice():
    torch = pytest.importorskip("torch")
    add, (out, a) = make_add(), torch.ones(2, 99, dtype=torch.int32, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        add.tune(out, a)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(ib.CaptureError, match=r"add\.tune"):
            add(out[:5], a)
        add(out, a)
    graph.replay()
    assert out.tolist() == [2] * 99


def test_tuning_inside_an_op(device):
    a = counting(device)
    ib.value(a).then(lambda a: make_add()(a, a)).sync()
    assert np.array_equal(a.numpy(), 2 * np.arange(100))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ib.autotune(make_add), TypeError, "write `@ib.autotune"),
        (lambda: ib.autotune(run=()), ValueError, "nothing to choose from"),
        (lambda: ib.autotune(run=4), TypeError, "`run` must be a sequence"),
        (lambda: ib.autotune(run=[1], key=["n"]), TypeError, "`key` must be a function"),
        (lambda: ib.autotune(run=[1])(add_kernel), TypeError, "a function that launches"),
        (lambda: make_add(threads=[1]), TypeError, "`add` cannot take the choice"),
        (lambda: make_add()(np.zeros(1), np.zeros(1), run=1), TypeError, "chooses `run` itself"),
        (lambda: make_add()(np.zeros(1)), TypeError, "missing a required argument: 'a'"),
        (lambda: make_add()(1, 2), ib.LaunchError, "without an array"),
        (lambda: ib.autotune(n=[1])(lambda a, n: ib.synchronize())(b"1"), ib.CaptureError, "is tuned"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
