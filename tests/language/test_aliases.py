"""Results that share their source's elements, and the edges of `var` and `**`, against NumPy."""

import numpy as np
import pytest
from harness import refused

import inbounds as ib


def shared_and_copied(out, a):
    v = a[0].copy()
    wide, rows, diagonal = np.broadcast_to(v, (2, 4)), np.broadcast_to(out[1], (2, 4)), np.diagonal(out[:4])
    flat, alternate, diag = np.ravel(out[:2, :2].T), np.ravel(v[::2]), np.diag(out[:2])
    v[0], out[0, 0], out[1, 1] = 9, 5, 6
    out[2] = wide[1, 0], rows[1, 1], diagonal[0], diag[1]
    out[3] = flat + alternate[0]
    out[1] = diagonal
    out[4] = np.ravel(rows)[4:] + rows.reshape(-1)[:4]
    items = [1]
    other = items[:]
    items += [2]
    n = len(a)
    if a[0, 0] > 0:
        n = a[1, 0]
    out[5] = np.var(a[0], ddof=5), n ** a[0, 1], len(items), len(other)


def test_results_share_or_copy_as_in_numpy(backend):
    a, out, expected = np.int32([[1, 2, 3, 4], [300, 0, 0, 1]]), np.zeros((6, 4)), np.zeros((6, 4))
    with pytest.warns(RuntimeWarning):
        shared_and_copied(expected, a)
    backend.forall(ib.kernel(shared_and_copied), 1)(out, a)
    np.testing.assert_array_equal(out, expected)


def test_updates_that_cannot_keep_their_meaning_are_refused():
    def view(out):
        np.broadcast_to(out[:2], (2, 2))[1, 1] = 1

    def registers(out):
        wide = np.broadcast_to(np.zeros(2), (2, 2))
        wide += 1

    def lists(out):
        p = [out[0]] if out[1] else [out[2]]
        q = p
        p *= 2
        out[0] = len(q)

    for function, source, message in (
        (view, "np.broadcast_to(out[:2], (2, 2))", "read-only"),
        (registers, "wide += 1", "read-only"),
        (lists, "q", "changes in place"),
    ):
        with refused(source, message):
            ib.kernel(function).forall(1).explain(np.zeros(4))
