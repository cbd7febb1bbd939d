"""Lists of arrays as one argument."""

import numpy as np
import pytest
from harness import out_of_bounds

import inbounds as ib


@ib.kernel
def totals(out, files: ib.Ragged[ib.u8]):
    i = ib.global_id()
    total = 1000 * len(files)
    for byte in files[i]:
        total += byte
    out[i] = total


@ib.kernel
def poke(files, i, j):
    files[i][j] = 1


def test_items_of_any_length_and_stride(backend):
    data = np.arange(20, dtype=np.uint8)
    files = [data[:3], data[:0], data[::-4], np.full(1, 200, np.uint8), data]
    out = np.zeros(5, np.int64)
    backend.forall(totals, 5)(out, files)
    assert out.tolist() == [5000 + sum(file.tolist()) for file in files]


def test_one_kernel_meets_changing_lists(backend):
    data = np.arange(20, dtype=np.uint8)
    for files in ([data[:4]], [data[1:3], data[5:]], [data[::3], data[:2]]):
        out = np.zeros(len(files), np.int64)
        backend.forall(totals, len(files))(out, files)
        assert out.tolist() == [1000 * len(files) + sum(file.tolist()) for file in files]


def test_matrices_are_written_in_place(backend):
    @ib.kernel
    def transpose(outs, images):
        out, image = outs[ib.block_id()], images[ib.block_id()]
        for y in range(ib.thread_id(), len(image), ib.block_size()):
            for x in range(image.shape[1]):
                out[x, y] = image[y, x]

    images = [np.arange(h * w, dtype=np.float32).reshape(h, w) for h, w in [(2, 3), (9, 1), (5, 4)]]
    images[2] = images[2][::-1, 1:]
    outs = [np.zeros(image.T.shape, np.float32) for image in images]
    backend.grid(transpose, 3, 4)(outs, images)
    assert [out.tolist() for out in outs] == [image.T.tolist() for image in images]


def test_both_indices_are_checked(backend):
    files = [np.zeros(8), np.zeros(2), np.zeros(0)]
    for i in (3, -1):
        with out_of_bounds("files[i]", i, (3,)):
            backend.forall(poke, 1)(files, i, 0)
    for i, j in [(1, 2), (1, -1), (2, 0)]:
        with out_of_bounds("files[i][j]", j, files[i].shape):
            backend.forall(poke, 1)(files, i, j)


def test_an_item_is_a_view_like_any_other(backend):
    @ib.kernel
    def kernel(out, files, fallback):
        i = ib.global_id()
        data = files[i] if i < len(files) else fallback
        out[i] = data[4:].view(ib.u32)[0] + files[-1][-1]

    arrays = [np.arange(k, k + 8, dtype=np.uint8) for k in (0, 10, 20)]
    out = np.zeros(3, np.int64)
    backend.forall(kernel, 3)(out, arrays[:2], arrays[2])
    assert out.tolist() == [int.from_bytes(a[4:], "little") + 17 for a in arrays]


def test_an_item_may_overlap_another_argument(backend):
    @ib.kernel
    def kernel(out, files):
        source = files[0]
        for k in range(len(out)):
            out[k] = source[k] + 1

    a = np.zeros(65, np.int32)
    backend.forall(kernel, 1)(a[1:], [a[:-1]])
    assert (a == np.arange(65)).all()


@pytest.mark.parametrize("name", ["interpreter", "cpu"])
def test_a_list_of_bytes(name):
    files, out = [b"abc", b"", bytearray(b"\xff"), memoryview(b"0123")[1:]], np.zeros(4, np.int64)
    with ib.settings.override(interpret=name == "interpreter"):
        totals.forall(4)(out, files)
    assert out.tolist() == [4000 + sum(file) for file in files]


def test_a_pack_is_reusable(backend):
    files = [b"hello", b"", bytes(range(200))]
    packed = ib.pack(files, backend.device)
    for _ in range(2):
        out = np.zeros(3, np.int64)
        backend.forall(totals, 3)(out, packed)
        assert out.tolist() == [3000 + sum(file) for file in files]


def test_a_pack_is_writable_and_its_items_are_checked_apart(backend):
    items = [np.zeros(3), np.zeros(2)]
    packed = ib.pack(items, backend.device)
    backend.forall(poke, 1)(packed, 1, 1)
    with out_of_bounds("files[i][j]", 3, (3,)):
        backend.forall(poke, 1)(packed, 0, 3)
    assert [packed[k].numpy().tolist() for k in range(2)] == [[0, 0, 0], [0, 1]]
    assert not items[1].any()
