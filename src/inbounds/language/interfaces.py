"""What a kernel's arrays and tiles can do, for editors and type checkers. No program imports this.

The front end implements the members, and tests/language/test_typing.py finds one that is missing here.

Each type is used in a union with `Any`. A checker then knows its members, but lets a variable also hold what
it cannot follow, such as the tile that `math.exp` gives, and lets a host array stand for a kernel's.
"""

# Jedi, which completes names in IPython and many editors, understands neither `A | B` nor `*Details`.
# ruff: noqa: UP007, UP044

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, Self, TypeAlias, TypeVarTuple, Union, Unpack

Details = TypeVarTuple("Details")


class Elementwise:
    """The members that arrays and tiles share."""

    shape: tuple[Any, ...]
    """The extent of each axis."""
    ndim: int
    """The number of axes."""
    size: int
    """The number of elements."""
    dtype: Any
    """The type of the elements. Calling it is a cast."""

    @property
    def T(self) -> Union[Self, Any]:
        """The same elements with the axes reversed."""

    @property
    def mT(self) -> Union[Self, Any]:
        """The same elements with the last two axes exchanged."""

    def transpose(self, *axes: Any) -> Union[Self, Any]:
        """The same elements with the axes in another order."""

    def swapaxes(self, axis1: Any, axis2: Any) -> Union[Self, Any]:
        """The same elements with two axes exchanged."""

    def squeeze(self, axis: Any = None) -> Union[Self, Any]:
        """The same elements without axes of extent 1."""

    def view(self, dtype: Any) -> Union[Self, Any]:
        """The same bytes as another type."""

    def copy(self) -> Union[Self, Any]:
        """The same tile, or a small vector or matrix loaded into registers."""

    def repeat(self, repeats: Any, axis: Any = None) -> Union[Self, Any]:
        """Each element a constant number of times."""

    def diagonal(self) -> Union[Self, Any]:
        """The diagonal of a matrix."""

    def trace(self) -> Any:
        """The sum of a matrix's diagonal."""

    def dot(self, other: Any) -> Any:
        """The sum of the products of two vectors' elements, or a matrix product."""

    def clip(self, min: Any = None, max: Any = None) -> Union[Self, Any]:
        """The elements, limited to an interval."""

    def round(self, decimals: Any = 0) -> Union[Self, Any]:
        """The elements, rounded with ties to even."""

    def var(self, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
        """The variances along an axis, or of all elements, without a tile's padding."""

    def std(self, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
        """The square roots of the variances."""

    def argsort(self, axis: Any = -1) -> Union[Self, Any]:
        """The indices that would sort the elements along an axis, with a tile's padding last."""

    def cumsum(self, axis: Any = None) -> Union[Self, Any]:
        """The running sums along an axis, or of the flattened elements."""

    def cumprod(self, axis: Any = None) -> Union[Self, Any]:
        """The running products along an axis, or of the flattened elements."""

    def _binary(self, other: Any, /) -> Union[Self, Any]: ...
    def _compare(self, other: Any, /) -> Any: ...  # `min` and `max` need a result that may be a bool.
    def _unary(self) -> Union[Self, Any]: ...

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _binary
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _binary
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = _binary
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rmatmul__ = _binary
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare
    __neg__ = __pos__ = __invert__ = __abs__ = _unary

    def __getitem__(self, index: Any, /) -> Any: ...

    # This makes NumPy's stubs accept the value in `np.exp` and the like, and give `Any`.
    def __array_ufunc__(self, ufunc: Any, method: Any, /, *inputs: Any, **keywords: Any) -> Any: ...


class View(Elementwise):
    """An array in a kernel, or a part of one. Every access is checked."""

    itemsize: int
    """The bytes in one element."""
    real: Array
    """The real parts."""
    imag: Array
    """The imaginary parts."""

    def conjugate(self) -> Array:
        """The complex conjugates."""

    conj = conjugate

    def reshape(self, *shape: Any) -> Array:
        """A view of a contiguous array in another shape. One extent may be -1."""

    def ravel(self) -> Array:
        """A 1-d view of a contiguous array."""

    def astype(self, dtype: Any) -> Array:
        """The elements cast to another type, each where it is used."""

    def fill(self, value: Any) -> None:
        """Stores `value` in every element."""

    def flatten(self) -> Array:
        """The elements of a small matrix, as a vector in registers."""

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """The sum of all elements. Like the reductions below, it may take an axis if the result is small."""

    def prod(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """The product of all elements."""

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """The mean of all elements."""

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """The least element, or NaN if there is one."""

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """The greatest element, or NaN if there is one."""

    def argmin(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """The flat index of the first least element."""

    def argmax(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """The flat index of the first greatest element."""

    def any(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """Whether any element is true."""

    def all(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        """Whether every element is true."""

    def __contains__(self, value: Any, /) -> Any: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...
    def __len__(self) -> Any: ...
    def __iter__(self) -> Union[Iterator[Any], Any]: ...


class Parameter(View, Generic[Unpack[Details]]):
    """An array that a kernel or a helper is given. If `ib.partition` made it, it has the members below."""

    index: tuple[Any, ...]
    """The place of this block's tile in the grid of tiles."""
    tile_shape: tuple[Any, ...]
    """The shape that `ib.partition` was given."""

    def load(self, padding: Any = 0) -> Tile:
        """This block's piece. Past the array's edge it holds `padding`."""

    def store(self, tile: Any) -> None:
        """Writes this block's piece, clipped at the array's edge."""


class TileValue(Elementwise):
    """A small array of constant shape that a whole block holds together."""

    def astype(self, dtype: Any) -> Tile:
        """The elements cast to another type."""

    def filled(self, fill_value: Any) -> Tile:
        """The same tile with a number in the place of its padding, which then counts as data."""

    def shared(self) -> Tile:
        """The same tile in shared memory, for use in many matrix products."""

    def sum(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The sums along an axis, or the sum of all elements."""

    def min(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The least elements along an axis, or the least of all."""

    def max(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The greatest elements along an axis, or the greatest of all."""

    def prod(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The products along an axis, or of all elements, without the padding."""

    def mean(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The means along an axis, or of all elements, without the padding."""

    def any(self, axis: Any = None, keepdims: bool = False) -> Any:
        """Whether an element that is not padding is true."""

    def all(self, axis: Any = None, keepdims: bool = False) -> Any:
        """Whether every element that is not padding is true."""

    def argmin(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The index of the first NaN, or else of the first least element. It is never that of padding."""

    def argmax(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The index of the first NaN, or else of the first greatest element. It is never that of padding."""

    def reshape(self, *shape: Any) -> Tile:
        """The same elements in another shape. One extent may be -1."""

    def ravel(self) -> Tile:
        """The same elements along one axis."""

    flatten = ravel

    # A checker takes a row of a grid of tiles for a tile, and such a row can be iterated and assigned to.
    def __iter__(self) -> Union[Iterator[Tile], Any]: ...
    def __setitem__(self, index: Any, tile: Any, /) -> None: ...
    def __len__(self) -> Any: ...

    # Casts and the functions of `math` take a tile.
    def __float__(self) -> Any: ...
    def __int__(self) -> Any: ...


class TileGrid:
    """An array seen as a grid of tiles. Indexing every axis loads or stores one."""

    shape: tuple[Any, ...]
    """The number of tiles along each axis."""
    tile_shape: tuple[Any, ...]
    """The shape of each tile."""
    dtype: Any
    """The type of the elements."""

    def __getitem__(self, index: Any, /) -> Tile: ...
    def __setitem__(self, index: Any, tile: Any, /) -> None: ...
    def __len__(self) -> Any: ...
    def __iter__(self) -> Union[Iterator[Tile], Any]: ...


Array: TypeAlias = Union[View, Any]
Tile: TypeAlias = Union[TileValue, Any]
Grid: TypeAlias = Union[TileGrid, Any]
ArrayParameter: TypeAlias = Union[Parameter[Unpack[Details]], Any]
# mypy allows the rank in `ib.Array[ib.u8, 2]` only after a variable of this type.
Unchecked: Any
