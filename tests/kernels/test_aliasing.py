"""Arguments that overlap give what a copy would give, or are refused before anything is written."""

import copy
import inspect
import itertools
import math

import numpy as np
import pytest

import inbounds as ib
from inbounds import kernels

AHEAD, BEHIND = slice(1, None), slice(-1)
VIEWS = {
    "ahead": (AHEAD, BEHIND),
    "behind": (BEHIND, AHEAD),
    "same": (AHEAD, AHEAD),
    "reversed": (slice(None), slice(None, None, -1)),
    "interleaved": (slice(0, None, 2), slice(1, None, 2)),
}
SORTS = {kernels.sort: np.sort, kernels.argsort: lambda keys: keys.argsort(kind="stable")}


@pytest.mark.parametrize(
    ("function", "length", "dtype"),
    [(kernels.scan, 140_000, "i4"), (kernels.argsort, 250, "u1"), (kernels.sort, 250, "i2")],
)
def test_scans_and_sorts_take_any_overlap(function, length, dtype, device):
    for name, (written, read) in VIEWS.items():
        expected = np.random.default_rng(0).integers(0, 200, length).astype(dtype)
        array = ib.to_device(expected.copy(), device)
        function(array[written], array[read])
        expected[written] = SORTS.get(function, np.cumsum)(expected[read])
        assert np.array_equal(array.numpy(), expected), name


def test_a_scan_in_place_makes_no_copy():
    array, workspace = np.ones(1000, np.int32), kernels.Workspace()
    kernels.scan(array[1:], array[1:], workspace=workspace)
    assert sum(each.size for each in workspace._arrays.values()) < 10


MATRIX, ROWS, COLUMNS, HEADS = (3, 4), (3,), (4,), (1, 1, 3, 4)
# A function, the number of its outputs, and its arguments. A tuple is the shape of an array.
REFUSING = [
    (kernels.histogram, 1, COLUMNS, ROWS),
    (kernels.counting_order, 1, ROWS, ROWS, 4),
    (kernels.reduce, 1, ROWS, MATRIX),
    (kernels.reduce, 1, (1,), (50_000,)),
    (kernels.transpose, 1, MATRIX[::-1], MATRIX),
    (kernels.softmax, 1, MATRIX, MATRIX),
    (kernels.softmax_backward, 1, MATRIX, MATRIX, MATRIX),
    (kernels.layer_norm, 3, MATRIX, ROWS, ROWS, MATRIX, COLUMNS, COLUMNS),
    (kernels.layer_norm_backward, 3, MATRIX, COLUMNS, COLUMNS, MATRIX, ROWS, ROWS, MATRIX, COLUMNS),
    (kernels.rms_norm_backward, 2, MATRIX, COLUMNS, MATRIX, ROWS, MATRIX, COLUMNS),
    (kernels.cross_entropy, 2, ROWS, ROWS, MATRIX, ROWS),
    (kernels.cross_entropy_backward, 1, MATRIX, ROWS, ROWS, MATRIX, ROWS),
    (kernels.adamw, 3, ROWS, ROWS, ROWS, ROWS, (1,)),
    (kernels.matmul, 1, (3, 3), MATRIX, MATRIX[::-1]),
    (kernels.attention, 1, HEADS, HEADS, HEADS, HEADS),
    (lambda out, item, starts: kernels.concatenate(out, [item], starts), 1, COLUMNS, ROWS, (1,)),
]


@pytest.mark.parametrize("case", REFUSING, ids=lambda case: case[0].__name__)
def test_an_output_that_shares_one_element_with_any_argument_is_refused(case):
    function, outputs, *shapes = case
    names = inspect.signature(function).parameters
    is_integral = function in (kernels.histogram, kernels.counting_order)
    dtypes = ["i4" if is_integral or name in ("labels", "starts") else "f4" for name in names]
    for output, other in itertools.combinations(range(len(shapes)), 2):
        if output < outputs and type(shapes[other]) is tuple:
            arguments = [
                np.ones(s, d) if type(s) is tuple else s for s, d in zip(shapes, dtypes, strict=False)
            ]
            size = math.prod(shapes[output])
            memory = np.ones(size + math.prod(shapes[other]) - 1, np.int32)
            for position, part in (output, memory[:size]), (other, memory[size - 1 :]):
                arguments[position] = part.view(dtypes[position]).reshape(shapes[position])
            before = copy.deepcopy(arguments)
            with pytest.raises(ib.LaunchError, match="overlaps it"):
                function(*arguments)
            assert all(map(np.array_equal, arguments, before))


def test_columns_of_one_matrix_do_not_overlap(device):
    table = ib.to_device(np.array([[9, 2], [9, 0], [9, 2]]), device)
    kernels.histogram(table[:, 0], table[:, 1])
    assert table.numpy().tolist() == [[1, 2], [0, 0], [2, 2]]
