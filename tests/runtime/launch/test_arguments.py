"""What a launch accepts, and what it refuses before anything runs."""

import array
import mmap
import sys

import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu
from harness import gpu_view
from numpy.lib.stride_tricks import as_strided

import inbounds as ib


@ib.kernel
def add(out, source, amount):
    i = ib.global_id()
    out[i] = source[i] + amount


@ib.kernel
def mark(out):
    out[0, 0] = 1


@ib.kernel
def clear(outs):
    outs[ib.global_id()][0] = 0


def read_only(a):
    a.flags.writeable = False
    return a


def test_a_read_only_array_is_an_input_but_no_output(backend):
    frozen, out = read_only(np.arange(4)), np.zeros(4, np.int64)
    backend.forall(add, 4)(out, frozen, 1)
    assert out.tolist() == [1, 2, 3, 4]
    with pytest.raises(ib.LaunchError, match=r"(?s)`out`.*read-only"):
        backend.forall(add, 4)(frozen, out, 1)


def test_write_permission_follows_a_view_through_a_merge(backend):
    @ib.kernel
    def kernel(a, b, flag):
        target = a[1:] if flag else b[1:]
        target[0] = 1

    with pytest.raises(ib.LaunchError, match=r"(?s)`b`.*read-only"):
        backend.forall(kernel, 1)(np.zeros(2), read_only(np.zeros(2)), False)


def test_an_atomic_counts_as_a_write(backend):
    @ib.kernel
    def kernel(a):
        ib.atomic_max(a, 0, 0)

    with pytest.raises(ib.LaunchError, match="read-only"):
        backend.forall(kernel, 1)(read_only(np.zeros(1, np.int32)))


def test_every_item_of_a_written_list_must_be_writable(backend):
    items = [np.ones(2), read_only(np.ones(2))]
    with pytest.raises(ib.LaunchError, match="read-only"):
        backend.forall(clear, 2)(items)
    assert items[0].all()


@pytest.mark.parametrize(
    ("shape", "strides"), [((3, 4), (0, 8)), ((3, 4), (8, 8)), ((3, 4), (24, 8)), ((2, 2), (32, 0))], ids=str
)
def test_an_output_may_not_overlap_itself(backend, shape, strides):
    with pytest.raises(ib.LaunchError, match=r"(?s)`out`.*overlaps itself"):
        backend.forall(mark, 1)(as_strided(np.zeros(16), shape, strides))


def test_the_stride_of_an_axis_of_one_is_no_overlap(backend):
    out = as_strided(np.zeros(4), (1, 4), (0, 8))
    backend.forall(mark, 1)(out)
    assert out.tolist() == [[1, 0, 0, 0]]


def test_an_array_may_be_both_input_and_output(backend):
    a = np.arange(300)
    backend.forall(add, 300)(a, a, 1)
    assert (a == np.arange(1, 301)).all()


@pytest.mark.parametrize(("offset", "stride"), [(1, 4), (2, 4), (0, 6)])
def test_a_misaligned_array_is_refused(device, offset, stride):
    buffer = ib.zeros(64, np.uint8, device)
    host = buffer if device == "cpu" else np.zeros(64, np.uint8)
    source = np.ndarray(4, np.int32, host, offset, (stride,))
    if device != "cpu":
        source = gpu_view(buffer, offset, source)
    out = ib.zeros(4, np.int32, device)
    with pytest.raises(ib.LaunchError, match=r"(?s)`source`.*align"):
        add.forall(4)(out, source, 1)
    with pytest.raises(ib.LaunchError, match="align"):
        clear.forall(1)([out, source])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros(4, ">i4"), "byte-swapped"),
        (np.zeros(4, "M8[s]"), "datetime64"),
        (np.zeros(4, object), "object"),
        (np.zeros(4, "u1,i4"), "align=True"),
        (np.zeros((1,) * 9), "8"),
        ({1: 2}, "dict"),
        ([np.zeros(4), np.zeros(4, np.int32)], "dtype"),
        ([np.zeros(4), np.zeros((4, 1))], "rank"),
        ([1, 2], "array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_argument_is_refused_by_name(source, cause):
    with pytest.raises(ib.LaunchError, match=cause) as caught:
        add.forall(4)(np.zeros(4), source, 1)
    assert "`source" in str(caught.value)


@pytest.mark.parametrize("amount", [2**63, -(2**63) - 1, 2**64 + 5])
def test_an_integer_must_fit_an_int(backend, amount):
    out = np.zeros(1, np.int64)
    backend.forall(add, 1)(out, out, 2**63 - 1)
    with pytest.raises(ib.LaunchError, match=r"(?s)`amount`.*fit"):
        backend.forall(add, 1)(out, out, amount)
    assert out[0] == 2**63 - 1


@pytest.mark.parametrize("type", [ib.u8, ib.i32, ib.u32, ib.u64], ids=str)
def test_an_integer_must_fit_its_annotation(backend, type):
    @ib.kernel
    def kernel(out, n: type):
        out[0] = n

    info, out = np.iinfo(type.dtype), np.zeros(1, type.dtype)
    for n in (info.min, info.max):
        backend.forall(kernel, 1)(out, n)
        assert out[0] == n
    for n in (info.min - 1, info.max + 1, np.int64(-(2**40))):
        with pytest.raises(ib.LaunchError, match=rf"(?s)`n`.*{type}"):
            backend.forall(kernel, 1)(out, n)


def test_annotations_are_enforced():
    @ib.kernel
    def kernel(a: ib.Array[ib.u8, 2], files: ib.Ragged[ib.u8], n: int):
        a[0, 0] = files[0][n]

    good = {"a": np.zeros((1, 1), np.uint8), "files": [b"x"], "n": 0}
    wrong = [
        ("a", np.zeros((1, 1), np.int8)),
        ("a", np.zeros(1, np.uint8)),
        ("a", 3),
        ("files", b"x"),
        ("files", [np.zeros(1)]),
        ("n", 0.5),
        ("n", np.zeros(1)),
    ]
    for name, value in wrong:
        with pytest.raises((ib.LaunchError, ib.CompileError), match=f"`{name}`"):
            kernel.forall(1)(*{**good, name: value}.values())
    kernel.forall(1)(*good.values())
    assert good["a"][0, 0] == ord("x")


def test_the_wrong_number_of_arguments():
    for args in [(np.zeros(1),) * 2, (np.zeros(1),) * 4]:
        with pytest.raises(ib.LaunchError, match="add"):
            add.forall(1)(*args)


def test_calling_a_kernel_directly_says_how_to_launch_it():
    with pytest.raises(ib.LaunchError, match="forall"):
        mark(np.zeros((1, 1)))


@pytest.mark.parametrize(
    ("blocks", "threads"),
    [(1, 0), (1, 1025), (1, (32, 33)), (1, -1), (-1, 1), (1.5, 1), ((1, 1, 1, 1), 1), (1, ()), (2**64, 1)],
    ids=str,
)
def test_an_impossible_grid_is_refused(device, blocks, threads):
    out = ib.zeros((1, 1), np.float64, device)
    with pytest.raises(ib.LaunchError, match=r"block|thread"):
        mark[blocks, threads](out)
    assert not out.numpy().any()


@pytest.mark.parametrize("shape", [-1, (2, -3), (-2, -3), 2.5, (2**40, 2**40), 2**64], ids=str)
def test_an_impossible_shape_is_refused(device, shape):
    with pytest.raises(ib.LaunchError, match=r"forall|shape"):
        mark.forall(shape)(ib.zeros((1, 1), np.float64, device))


def test_numpy_integers_give_a_grid(backend):
    out = np.zeros(6, np.int64)
    backend.grid(add, np.int32(2), (np.uint8(3),))(out, out, 1)
    backend.forall(add, np.int64(4))(out, out, 1)
    assert out.tolist() == [2, 2, 2, 2, 1, 1]


def test_tuples_pass_their_items(backend):
    @ib.kernel
    def kernel(job):
        out, (source, amount), name = job
        out[0] = source[0] + amount + len(name)

    out = np.zeros(1)
    backend.forall(kernel, 1)((out, (np.ones(1), 0.5), "abc"))
    assert out[0] == 4.5


@pytest.mark.parametrize(
    "source", [b"\1\2\3", bytearray(b"\1\2\3"), memoryview(b"\1_\2_\3")[::2], array.array("d", [1, 2, 3])]
)
def test_the_buffer_protocol_reads(source):
    out = np.zeros(3)
    add.forall(3)(out, source, 1)
    assert out.tolist() == [2, 3, 4]


def test_the_buffer_protocol_writes_in_place():
    for out in (bytearray(3), array.array("h", [0, 0, 0]), mmap.mmap(-1, 3)):
        add.forall(3)(out, b"\1\2\3", 1)
        assert list(out[:]) == [2, 3, 4]
    with pytest.raises(ib.LaunchError, match="read-only"):
        add.forall(3)(b"abc", b"abc", 1)


def test_a_finished_launch_holds_nothing():
    out, source = np.zeros(3), bytearray(3)
    references = sys.getrefcount(out)
    add.forall(3)(out, source, 1)
    # A bytearray cannot grow while its buffer is exported.
    source.append(0)
    assert sys.getrefcount(out) == references


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_anything_with_dlpack(device):
    out, source = ib.zeros(6, np.int32, device), ib.to_device(np.arange(6, dtype=np.int32), device)
    add.forall(3)(OnlyDLPack(out[1::2]), OnlyDLPack(source[3:]), 1)
    assert out.numpy().tolist() == [0, 4, 0, 5, 0, 6]


def test_dlpack_says_what_is_read_only():
    with pytest.raises(ib.LaunchError, match="read-only"):
        add.forall(3)(OnlyDLPack(read_only(np.zeros(3))), np.zeros(3), 1)


@any_gpu
def test_all_arrays_must_be_on_one_device():
    out = ib.zeros(4, np.float64, GPU_NAME)
    with pytest.raises(ib.LaunchError, match=f"(?s){out.device}.*cpu|cpu.*{out.device}"):
        add.forall(4)(out, np.zeros(4), 1)
    with pytest.raises(ib.LaunchError, match="device"):
        clear.forall(2)([out, np.zeros(4)])
