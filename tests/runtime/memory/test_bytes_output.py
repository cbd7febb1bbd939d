"""`bytes` that kernels fill in place."""

import pytest

import inbounds as ib


@ib.kernel
def count_up(files, extra):
    file = files[ib.global_id()]
    for k in range(len(file) + extra):
        file[k] = k + ib.global_id()


def test_a_kernel_fills_them():
    blanks = ib.Blanks([3, 0, 1, 1, 5 << 20])
    count_up.forall(len(blanks))(blanks, 0)
    files = blanks.finish()
    assert files == [b"\0\1\2", b"", b"\2", b"\3", bytes((k + 4) % 256 for k in range(256)) * (5 << 12)]
    assert set(map(type, files)) == {bytes}
    assert ib.Blanks([]).finish() == []


def test_they_are_checked_like_any_array():
    with pytest.raises(ib.BoundsError):
        count_up.forall(1)(ib.Blanks([5]), 1)
    with pytest.raises(ValueError, match="negative"):
        ib.Blanks([5, -1])


def test_they_cannot_be_seen_before_they_are_finished_nor_changed_after():
    blanks = ib.Blanks([5])
    with pytest.raises(TypeError, match="only kernels"):
        blanks[0]
    with ib.graph("cpu"), pytest.raises(ib.CaptureError, match="Blanks"):
        count_up.forall(1)(blanks, 0)
    blanks.finish()
    with pytest.raises(ib.LaunchError, match="have become `bytes`"):
        count_up.forall(1)(blanks, 0)
