"""Matrix products and pipelined loops. Most factors are small integers, whose sums are exact in any order."""

import itertools
import re
from typing import NamedTuple

import numpy as np
import pytest
from gpus import GPU, IS_VULKAN
from harness import BACKENDS, assert_same, out_of_bounds, watched

import inbounds as ib
from inbounds.runtime.backends.cuda.target import PtxTarget
from inbounds.runtime.compile.specialisation import Specialisation

pytestmark = pytest.mark.opt_level(1)

GPUS = {"cuda": None, "cuda-as-ampere": 80, "cuda-as-turing": 75}
ON_GPUS = [pytest.param(name, marks=pytest.mark.gpu) for name in GPUS]
ON_GPUS += [GPU] if IS_VULKAN else []


@pytest.fixture(params=["interpreter", "cpu", "cpu-reversed", *ON_GPUS])
def backend(request, monkeypatch):
    """A GPU also runs the code for older ones. So kernels are made in each test, and have no code yet."""
    older, entry, made = GPUS.get(request.param), Specialisation.fetch, []

    def older_entry(specialisation, target):
        if isinstance(target, PtxTarget):
            made.append(specialisation)
            target = PtxTarget(min(target.capability, older))
        return entry(specialisation, target)

    if older:
        monkeypatch.setattr(Specialisation, "fetch", older_entry)
    yield BACKENDS["cuda" if request.param in GPUS else request.param]
    assert made or not older


def integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(np.float64)


def stored(values, type):
    """Exactly, in a contiguous array."""
    if type.itemsize == 1:
        numbers, places = np.unique(values, return_inverse=True)
        return np.array([type(each) for each in numbers], type.dtype)[places].reshape(np.shape(values))
    if type is ib.bf16:
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
        return (bits >> 16).astype(np.uint16).view(type.dtype)
    return np.ascontiguousarray(values, type.dtype)


class Case(NamedTuple):
    """A factor is `piped` or `loaded` into registers, from its array or (`T`) from that of its transpose."""

    type: object
    m: int
    k: int
    n: int
    threads: int
    a: str
    b: str
    stages: int = 2
    precision: str = "tf32"

    def __str__(self):
        return "-".join(map(str, (self.type, f"{self.m}x{self.k}x{self.n}", *self[4:])))

    def kernel(self):
        _, m, k, n, _, a_form, b_form, stages, precision = self
        summed = ib.f64 if self.type is ib.f64 else ib.i32 if self.type.is_integer else ib.f32
        a_turned, b_turned = a_form.endswith("T"), b_form.endswith("T")
        a_piped, b_piped = a_form.startswith("piped"), b_form.startswith("piped")

        @ib.kernel(strict=a_piped and b_piped)
        def product(out, a, b):
            i, j = out.index
            lefts = ib.tiles(a, (k, m))[:, i] if a_turned else ib.tiles(a, (m, k))[i, :]
            rights = ib.tiles(b, (n, k))[j, :] if b_turned else ib.tiles(b, (k, n))[:, j]
            total, trip = ib.tile.zeros((m, n), summed), 0
            if a_piped and b_piped:
                for x, y in ib.tile.pipeline(lefts, rights, stages=stages):
                    total = ib.matmul(x.T if a_turned else x, y.T if b_turned else y, total, precision)
            else:
                others = rights if a_piped else lefts
                leaders = lefts if a_piped else rights
                for first in ib.tile.pipeline(leaders, stages=stages) if a_piped or b_piped else leaders:
                    x, y = (first, others[trip]) if a_piped else (others[trip], first)
                    total = ib.matmul(x.T if a_turned else x, y.T if b_turned else y, total, precision)
                    trip += 1
            out.store(total)

        return product

    def arguments(self, rows, inner, columns):
        """The launch's, and the right result."""
        a, b = integers(rows, inner), integers(inner, columns, seed=1)
        if self.type is ib.u8:
            a, b = 31 * (a + 4), 31 * (b + 4) // 64
        factors = (
            stored(x.T if form.endswith("T") else x, self.type) for x, form in ((a, self.a), (b, self.b))
        )
        out = np.full((rows, columns), np.nan, np.float32)
        return (ib.partition(out, (self.m, self.n)), *factors), a @ b

    def check(self, backend, *shapes):
        launch = backend.tiled(self.kernel(), self.threads)
        for shape in shapes:
            arguments, expected = self.arguments(*shape)
            launch(*arguments)
            np.testing.assert_array_equal(arguments[0].array, expected, f"for {shape}")


@pytest.mark.parametrize(
    "case",
    [
        Case(ib.f16, 16, 16, 16, 32, "piped", "piped", 3),
        Case(ib.bf16, 32, 16, 16, 64, "pipedT", "loaded"),
        Case(ib.f32, 16, 16, 16, 64, "loadedT", "pipedT"),
        Case(ib.f32, 16, 16, 16, 32, "pipedT", "piped", 2, "ieee"),
        Case(ib.f64, 8, 2, 1, 32, "loaded", "loadedT"),
        Case(ib.u8, 16, 32, 16, 32, "piped", "loaded"),
    ],
    ids=str,
)
def test_products_of_ragged_and_tiny_matrices(backend, case):
    case.check(backend, (case.m + 8, 40, 8), (3, 17, 5), (1, 1, 1), (2, 0, 3))


SHAPES = [
    (16, 16, 16, 32),
    (16, 32, 64, 128),
    (32, 64, 32, 64),
    (16, 16, 16, 256),
    (32, 128, 16, 32),
    (64, 16, 16, 128),
    (64, 32, 32, 128),
    (64, 64, 64, 128),
    (64, 64, 64, 64),
    (64, 128, 32, 128),
    (128, 32, 64, 128),
    (128, 64, 128, 256),
    (64, 32, 128, 256),
    (64, 16, 32, 256),
    (64, 16, 16, 512),
    (64, 32, 256, 128),
    (256, 16, 32, 512),
    (128, 32, 128, 1024),
]
TURNS = list(itertools.product(("", "T"), repeat=2))
SOURCES = [("piped", "loaded"), ("loaded", "piped"), ("loaded", "loaded")]


def sweep():
    """Each shape with both factors piped, every way round; and once for each type with some in registers."""
    for number, shape in enumerate(SHAPES):
        for turn, (a, b) in enumerate(TURNS):
            type = (ib.f16, ib.bf16)[(number + turn) % 2]
            yield Case(type, *shape, f"piped{a}", f"piped{b}", 2 + (number + turn) % 3)
        yield Case(ib.f32, *shape, "piped", "pipedT")
        for offset, type in enumerate((ib.f16, ib.f32)):
            sources, turns = SOURCES[(number + offset) % 3], TURNS[(number + offset) % 4]
            yield Case(type, *shape, *map(str.__add__, sources, turns))
    for number, (m, k, n, threads) in enumerate(SHAPES):
        type, forms = (
            (ib.i8, ib.f8e4m3, ib.u8, ib.f8e5m2)[number % 4],
            [("piped", "pipedT"), ("loaded", "loaded")],
        )
        yield Case(type, m, 2 * k, n, threads, *forms[number % 5 == 0], 3, ("ieee", "fast")[number % 3 == 0])
    for number, shape in enumerate(SHAPES):
        forms = map(str.__add__, [("piped", "piped"), *SOURCES][number // 4 % 4], TURNS[number % 4])
        yield Case(ib.f64 if number % 3 == 0 else ib.f32, *shape, *forms, 2, "ieee")


SWEEP = list(sweep())


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        pytest.param(name, case, marks=pytest.mark.gpu, id=f"{name}-{case}")
        for name, step in zip(GPUS, (1, 3, 11), strict=True)
        for case in SWEEP[::step]
    ]
    + [pytest.param("cpu", case, id=f"cpu-{case}") for case in SWEEP[12::29]],
    indirect=["backend"],
)
def test_shapes_and_block_sizes(backend, case):
    """Rows are first aligned, so that copies are asynchronous, and then not."""
    _, m, k, n, *_ = case
    case.check(backend, (m + 16, 5 * k + 16, 2 * n - 16), (m + 1, 2 * k - 1, n + 3))


@pytest.mark.parametrize(
    ("case", "capability", "instructions"),
    [
        (Case(ib.f16, 64, 16, 16, 128, "piped", "piped"), 90, {"wgmma.mma_async", "cp.async.bulk"}),
        (Case(ib.f16, 64, 16, 16, 64, "piped", "piped"), 90, {"mma.sync", "cp.async.cg"}),
        (Case(ib.f32, 64, 16, 16, 128, "piped", "pipedT"), 80, {"mma.sync", "cp.async.cg"}),
        (Case(ib.bf16, 64, 16, 16, 128, "piped", "piped"), 75, set()),
    ],
    ids=["groups", "warps", "ampere", "turing"],
)
def test_each_gpu_gets_its_own_instructions(assembler, case, capability, instructions):
    arguments, _ = case.arguments(64, 64, 64)
    ptx = case.kernel().tiled(case.threads).ptx(*arguments, capability=capability)
    assert set(re.findall(r"\b(wgmma\.mma_async|mma\.sync|cp\.async\.(?:cg|bulk))", ptx)) == instructions
    assembler.assemble(ptx, capability)


@pytest.mark.parametrize(
    ("backend", "depth", "stages"),
    [
        ("interpreter", 16, 5),
        ("cpu", 16, 5),
        *(pytest.param("cuda", *each, marks=pytest.mark.gpu) for each in ((16, 3), (32, 5), (64, 4))),
    ],
    indirect=["backend"],
)
def test_a_pipeline_with_fewer_tiles_than_stages(backend, depth, stages):
    rows, threads = block_for(backend)
    lengths = (8, depth, 2 * depth + 8, depth + 1, 0, *[7 * depth] * (backend.device == "cuda"))
    case = Case(ib.f16, rows, depth, 16, threads, "piped", "piped", stages)
    case.check(backend, *[(5, inner, 8) for inner in lengths])


def test_a_pipeline_reads_nothing_beyond_its_last_iteration():
    """Else the first block would race with the second, which writes the rest of both arrays."""

    @ib.kernel
    def kernel(out, a, b):
        left, right = ib.tiles(a, (8, 16))[0, :], ib.tiles(b, (8, 16))[0, :]
        if ib.block_id():
            left[1] = right[1] = 0
        else:
            for x, y in ib.tile.pipeline(left[:1], right, stages=4):
                ib.tiles(out, (8, 16))[0, 0] = x + y

    out, a, b = np.zeros((8, 16), np.float32), np.ones((8, 32), np.float32), np.ones((8, 32), np.float32)
    with watched() as names:
        kernel[2, 32](out, a, b)
    assert names and (out == 2).all()


@pytest.mark.parametrize("columns", [16, 15], ids=["aligned", "unaligned"])
def test_a_pipeline_along_an_axis_that_its_tiles_lack_stops_at_the_end(backend, columns):
    """The interpreter verifies every access."""

    @ib.kernel
    def kernel(out, a):
        total = ib.tile.zeros((8, 16), ib.f32)
        for tile in ib.tile.pipeline(ib.tiles(a, (8, 16))[:, 0, 0], stages=4):
            total += tile
        out.store(total)

    for count in (3, 1, 0):
        a = np.arange(count * 7 * columns, dtype=np.float32).reshape(count, 7, columns)
        out = np.ones((7, columns), np.float32)
        backend.tiled(kernel, 32)(ib.partition(out, (8, 16)), a)
        assert_same(out, a.sum(axis=0))


@pytest.mark.parametrize("backend", ["interpreter", "cpu"], indirect=True)
def test_a_slice_or_pipeline_of_tiles_whose_last_one_ends_at_2_to_the_63(backend):
    @ib.kernel
    def kernel(out, a, first):
        row, results = ib.tiles(a, (8, 32))[0, :], ib.tiles(out, (8, 32))[:, 0]
        for tile in row[first:]:
            results[0] += tile
        for tile in ib.tile.pipeline(row):
            results[1] = tile
            break

    out, a = np.zeros((16, 32), np.uint8), np.broadcast_to(np.ones(1, np.uint8), (1, 2**63 - 31))
    backend.grid(kernel, 1, 32)(out, a, 2**58 - 2)
    expected = np.zeros_like(out)
    expected[[0, 8]], expected[0, 0] = 1, 2
    assert_same(out, expected)


@pytest.mark.parametrize(
    ("backend", "type"),
    [
        *(("interpreter", type) for type in (ib.f16, ib.bf16, ib.i16)),
        ("cpu", ib.bf16),
        *(pytest.param(name, type, marks=pytest.mark.gpu) for name in GPUS for type in (ib.f16, ib.bf16)),
    ],
    indirect=["backend"],
    ids=str,
)
def test_a_product_is_stored_in_16_bits(backend, type):
    """Lanes trade values first. The rows are aligned, ragged by whole vectors, ragged, and unaligned."""
    rows, threads = block_for(backend)
    launch = backend.tiled(Case(ib.f16, rows, 16, 64, threads, "piped", "piped").kernel(), threads)
    for height, first, width in (rows, 0, 64), (5, 8, 40), (9, 0, 35), (3, 1, 32):
        a, b, expected = integers(height, 8), integers(8, width, seed=1), np.full((height + 1, 72), 200)
        frame = stored(expected, type)
        out = ib.partition(frame[:height, first : first + width], (rows, 64))
        launch(out, stored(a, ib.f16), stored(b, ib.f16))
        expected[:height, first : first + width] = a @ b
        assert frame.tobytes() == stored(expected, type).tobytes()


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_a_thread_stores_16_bytes_of_a_product_at_once(assembler, capability):
    out, a = np.zeros((64, 32), np.float16), np.zeros((64, 16), np.float16)
    kernel = Case(ib.f16, 64, 16, 32, 128, "piped", "pipedT").kernel()
    ptx = kernel.tiled().ptx(ib.partition(out, (64, 32)), a, a[:32], capability=capability)
    store = "cp.async.bulk.tensor.2d.global" if capability == 90 else "st.global.v4.b32"
    assert set(re.findall(r"st\.global\S*|cp\.async\.bulk\.tensor\.\dd\.global", ptx)) == {store}
    assembler.assemble(ptx, capability)


def block_for(backend):
    """The rows of a tile and the threads: on a GPU, enough for Hopper's own instructions."""
    return (64, 128) if backend.device == "cuda" else (16, 32)


@pytest.mark.parametrize("type", [ib.f16, ib.f32], ids=str)
def test_fractions_against_float64(backend, type):
    rows, threads = block_for(backend)

    @ib.kernel
    def kernel(out, a, b, bias):
        x, y = ib.tiles(a, (rows, 32))[0, 0], ib.tiles(b, (32, 16))[0, 0]
        out.store(ib.matmul(x, y, ib.tiles(bias, (16,))[0], precision="tf32"))

    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(type.dtype) for shape in ((13, 29), (29, 11)))
    bias, out = rng.standard_normal(11, np.float32), np.zeros((13, 11), np.float32)
    backend.tiled(kernel, threads)(ib.partition(out, (rows, 16)), a, b, bias)
    if type is ib.f32:
        a, b = ((each.view(np.int32) & -1 << 13).view(np.float32) for each in (a, b))
    np.testing.assert_allclose(out, a.astype(np.float64) @ b.astype(np.float64) + bias, rtol=0, atol=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_f32_and_f64_are_multiplied_in_full_precision(backend, dtype):
    @ib.kernel(strict=True)
    def kernel(out, a, b):
        out.store(ib.tiles(a, (16, 8))[0, 0] @ (ib.tiles(b, (8, 8))[0, 0] / 2))

    a, out = np.random.default_rng(0).standard_normal((13, 7)).astype(dtype), np.zeros((13, 7), dtype)
    a[0, 0] = 4099
    backend.tiled(kernel, 32)(ib.partition(out, (16, 8)), a, 2 * np.eye(7, dtype=np.uint8)[::-1])
    assert_same(out, a[:, ::-1])


@pytest.mark.parametrize("precision", ["ieee", "fast"])
def test_the_two_kinds_of_8_bit_float_are_multiplied_in_strips(backend, precision):
    """A sum of 2**20 would swallow these products in the tensor cores, which keep about 14 bits."""
    rows, threads = block_for(backend)

    @ib.kernel
    def kernel(out, a, b, start):
        x, y = ib.tiles(a, (rows, 32))[0, 0], ib.tiles(b, (256, 32))[0, 0]
        out.store(ib.matmul(x, y.T, ib.tile.full(out.tile_shape, start, ib.f32), precision))

    a, b, out = integers(13, 32), integers(250, 32, seed=1), np.zeros((13, 250), np.float32)
    start = 2**20 * (precision == "ieee")
    backend.tiled(kernel, threads)(
        ib.partition(out, (rows, 256)), stored(a, ib.f8e4m3), stored(b, ib.f8e5m2), start
    )
    np.testing.assert_array_equal(out, a @ b.T + start)


def test_an_exact_product_loads_vectors_and_reuses_them():
    case = Case(ib.f32, 64, 16, 64, 64, "piped", "piped", 2, "ieee")
    ptx = case.kernel().tiled(case.threads).ptx(*case.arguments(64, 64, 64)[0])
    loads = re.findall(r"ld\.shared\S*", ptx)
    assert all(".v4." in each for each in loads) and ptx.count("fma.rn.f32") == 16 * len(loads) > 0


def test_a_product_is_a_factor_of_the_next(backend):
    rows, threads = block_for(backend)

    @ib.kernel
    def kernel(out, q, k, v):
        queries = ib.tiles(q, (rows, 16))[0, 0].shared()
        total = ib.tile.zeros(out.tile_shape, ib.f32)
        for keys, values in ib.tile.pipeline(ib.tiles(k, (16, 16))[:, 0], ib.tiles(v, (16, 16))[:, 0]):
            scores = queries @ keys.T
            total = ib.matmul(ib.f16(scores - scores.max(axis=1, keepdims=True)), values, total)
        out.store(total)

    q, k, v = integers(rows - 3, 16), integers(32, 16, seed=1), integers(32, 8, seed=2)
    out = np.zeros((rows - 3, 8), np.float32)
    backend.tiled(kernel, threads)(ib.partition(out, (rows, 16)), *(stored(x, ib.f16) for x in (q, k, v)))
    scores = (q @ k.T).reshape(-1, 2, 16)
    np.testing.assert_array_equal(out, (scores - scores.max(axis=2, keepdims=True)).reshape(-1, 32) @ v)


def test_break_continue_and_return_in_a_pipeline_that_runs_twice(backend):
    rows, threads = block_for(backend)

    @ib.kernel
    def kernel(out, a, b, skip, stop, leave):
        total = ib.tile.zeros(out.tile_shape, ib.f32)
        for run in range(2):
            trip = -1
            for x, y in ib.tile.pipeline(ib.tiles(a[run], (rows, 16))[0], ib.tiles(b, (16, 16))[:, 0]):
                trip += 1
                if trip == skip:
                    continue
                total = ib.matmul(x, y, total)
                if trip == stop:
                    break
                if trip == leave:
                    out.store(-total)
                    return
        out.store(total)

    a, b = integers(2, 5, 64), integers(64, 8)
    terms = np.array([[a[run, :, k : k + 16] @ b[k : k + 16] for k in range(0, 64, 16)] for run in range(2)])
    for trips, expected in [
        ((1, 9, 9), terms[:, [0, 2, 3]].sum((0, 1))),
        ((9, 0, 9), terms[:, 0].sum(0)),
        ((0, 9, 1), -terms[0, 1]),
    ]:
        out = np.zeros((5, 8), np.float32)
        backend.tiled(kernel, threads)(
            ib.partition(out, (rows, 16)), stored(a, ib.f16), stored(b, ib.f16), *trips
        )
        np.testing.assert_array_equal(out, expected)


def test_a_fault_in_a_pipeline_stops_the_block_and_leaves_the_device_usable(backend):
    rows, threads = block_for(backend)

    @ib.kernel
    def kernel(out, a, b, seen, index):
        total, trip = ib.tile.zeros(out.tile_shape, ib.f32), 0
        for x, y in ib.tile.pipeline(ib.tiles(a, (rows, 16))[0], ib.tiles(b, (16, 16))[:, 0]):
            seen[ib.thread_id(), index[trip, ib.thread_id()]] = 1
            total = ib.matmul(x, y, total)
            trip += 1  # noqa: SIM113
        out.store(total)

    a, b, out = integers(5, 64), integers(64, 8), np.zeros((5, 8), np.float32)
    arguments = ib.partition(out, (rows, 16)), stored(a, ib.f16), stored(b, ib.f16), np.zeros((threads, 2))
    for bad in [(0, 0), (1, threads - 1), (2, slice(32)), (1, slice(None))]:
        index = np.zeros((4, threads), np.int64)
        index[bad] = 2
        with out_of_bounds("seen[ib.thread_id(), index[trip, ib.thread_id()]]", 2, (threads, 2)):
            backend.tiled(kernel, threads)(*arguments, index)
    backend.tiled(kernel, threads)(*arguments, np.zeros((4, threads), np.int64))
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize(("dtype", "padding"), [(np.uint8, 0), (np.float64, -1.5)])
def test_a_pipeline_gives_ordinary_tiles_of_any_type(backend, dtype, padding):
    @ib.kernel
    def kernel(out, a):
        trip = 0
        for tile in ib.tile.pipeline(ib.tiles(a, (8, 32), padding)[0, 1:], stages=4):
            ib.tiles(out, (8, 32))[0, trip] = tile
            trip += 1  # noqa: SIM113

    whole = (np.arange(7 * 112).reshape(7, 112) % 251).astype(dtype)
    for a in whole, whole[::-1, 1:100], whole[:1, :32]:
        out = np.full((8, 96), 9, dtype)
        backend.grid(kernel, 1, 32)(out, a)
        expected = np.full((8, 96), padding if a.shape[1] > 32 else 9, dtype)
        expected[: len(a), : a.shape[1] - 32] = a[:, 32:]
        assert_same(out, expected)
