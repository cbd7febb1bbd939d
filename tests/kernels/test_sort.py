import numpy as np

import inbounds as ib
from inbounds.kernels import heap_sort


@ib.struct
class Item:
    key: ib.i32
    payload: ib.i32

    def precedes(self, other):
        return self.key < other.key


@ib.kernel
def sort_prefixes(rows):
    heap_sort(rows[ib.global_id(), : ib.global_id()])


def test_heap_sort_orders_every_length(device):
    rows = np.zeros((70, 70), Item.dtype)
    rows["key"] = np.random.default_rng(0).integers(-20, 20, rows.shape)
    rows["payload"] = 3 * rows["key"]
    result = ib.to_device(rows.copy(), device)
    sort_prefixes.forall(len(rows))(result)
    for length, (row, before) in enumerate(zip(result.numpy(), rows, strict=True)):
        assert row.tolist() == sorted(before[:length].tolist()) + before[length:].tolist()
