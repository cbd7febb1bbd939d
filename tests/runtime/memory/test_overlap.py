import numpy as np
import pytest

import inbounds as ib


def random_view(rng):
    rows, columns = (slice(*sorted(rng.integers(0, 7, 2)), int(rng.integers(1, 4))) for _ in range(2))
    way = slice(None, None, int(rng.choice([1, -1])))
    return lambda array: array[rows, columns][way]


def test_views_overlap_exactly_if_they_have_an_element_in_common(device):
    rng, numbers = np.random.default_rng(0), np.arange(36).reshape(6, 6)
    array, verdicts = ib.to_device(numbers, device), set()
    for _ in range(500):
        one, other = random_view(rng), random_view(rng)
        is_same = np.array_equal(one(numbers), other(numbers))
        expected = [("a", "b", is_same)] * bool(np.intersect1d(one(numbers), other(numbers)).size)
        assert ib.find_overlaps({"a": one(array)}, {"b": other(array)}) == expected
        verdicts.add(len(expected))
    assert verdicts == {0, 1}


def test_outputs_are_compared_with_everything_and_inputs_with_no_other_input():
    a, b = np.zeros((2, 8), np.int32)
    outputs, inputs = {"p": a, "q": a[1:], "none": None}, {"r": b, "s": b, "t": a[:1], "u": a.view("f4")}
    found = ib.find_overlaps(outputs, inputs)
    assert found == [("p", "q", False), ("p", "t", False), ("p", "u", True), ("q", "u", False)]


def test_tensors_overlap_other_libraries_arrays():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(4, 4, dtype=torch.bfloat16)
    bits = tensor.view(torch.int16).numpy()
    inputs = {"row": bits[1], "next": bits[2], "column": tensor[:, 3], "empty": tensor[1, 2:2]}
    assert ib.find_overlaps({"out": tensor[1]}, inputs) == [("out", "row", True), ("out", "column", False)]
    with pytest.raises(TypeError, match="dense"):
        ib.find_overlaps({"out": tensor.to_sparse()}, {})
