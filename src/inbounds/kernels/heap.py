"""Sorting within one thread."""

import inbounds as ib


@ib.function
def heap_sort(items: ib.Array) -> None:
    """Sorts an array of structs in place by their method `precedes(other)`.

    It needs no memory and takes O(n log n) steps on any input. It is not stable.
    """
    size = len(items)
    next_root = size // 2
    while size > 1:
        if next_root > 0:
            next_root -= 1
            item = items[next_root].copy()
        else:
            size -= 1
            item = items[size].copy()
            items[size] = items[0].copy()
        _sift_down(items[:size], next_root, item)


@ib.function
def _sift_down(heap: ib.Array, hole: int, item: ib.Number) -> None:
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and heap[child].precedes(heap[child + 1]):
            child += 1
        if not item.precedes(heap[child]):
            break
        heap[hole] = heap[child].copy()
        hole = child
    heap[hole] = item
