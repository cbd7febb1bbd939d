"""Scratch arrays, vector accesses and atomics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from inbounds.language.intrinsic import intrinsic

if TYPE_CHECKING:
    from inbounds.language.interfaces import Array


@intrinsic
def shared(shape: Any, dtype: Any) -> Array:
    """An array of constant shape for the whole block. Its contents start unspecified."""


@intrinsic
def local(shape: Any, dtype: Any) -> Array:
    """An array of constant shape for this thread. Its contents start unspecified."""


@intrinsic
def load_vector(array: Any, index: Any, count: int) -> Any:
    """A tuple of `count` consecutive elements, read in one aligned access of 4, 8 or 16 bytes."""


@intrinsic
def store_vector(array: Any, index: Any, values: Any, cached: bool = True) -> None:
    """Writes a tuple to consecutive elements in one aligned access of 4, 8 or 16 bytes.

    `cached=False` is a hint to write past the CPU's caches, for long runs that it will not read soon.
    """


@intrinsic
def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Atomically adds `value` to an element, and returns the old value."""


@intrinsic
def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Atomically lowers an element to `value`, and returns the old value."""


@intrinsic
def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Atomically raises an element to `value`, and returns the old value."""


@intrinsic
def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """Atomically clears the bits of an element that `value` lacks, and returns the old value."""


@intrinsic
def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """Atomically sets the bits of `value` in an element, and returns the old value."""


@intrinsic
def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """Atomically flips the bits of `value` in an element, and returns the old value."""


@intrinsic
def atomic_exchange(array: Any, index: Any, value: Any) -> Any:
    """Atomically replaces an element, and returns the old value."""


@intrinsic
def atomic_compare_exchange(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Atomically replaces an element if it equals `expected`, and returns the old value."""


@intrinsic
def atomic_load(array: Any, index: Any) -> Any:
    """Reads an element with acquire ordering."""


@intrinsic
def atomic_store(array: Any, index: Any, value: Any) -> None:
    """Writes an element with release ordering."""


@intrinsic
def fence() -> None:
    """Orders this thread's earlier accesses before its later ones, as the whole device sees them."""
