"""Reusing driver objects. Finalisers never call the driver, and only append an object to its free list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def reuse(free_list: list[Any], make: Callable[[], Any]) -> Any:
    """Takes an object from a free list, or makes one. It needs no lock, because `pop` is atomic."""
    try:
        return free_list.pop()
    except IndexError:
        return make()
