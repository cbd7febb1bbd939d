"""Reading and making DLPack capsules."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any, NamedTuple

import numpy as np

from inbounds.ir.types import BFLOAT16_STORAGE
from inbounds.runtime.device import strides as layout
from inbounds.support.errors import LaunchError

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_BFLOAT = 4
_KINDS = {0: "i1 i2 i4 i8", 1: "u1 u2 u4 u8", 2: "f2 f4 f8", 5: "c8 c16", 6: "b1"}
# By their DLPack code and bits.
_DTYPES = {(code, 8 * int(name[1:])): np.dtype(name) for code in _KINDS for name in _KINDS[code].split()}
_DTYPES[_BFLOAT, 16] = BFLOAT16_STORAGE
_VERSION = 1, 0
_READ_ONLY, _IS_COPIED = 1, 2
_MOST_AXES = 64


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Exchange(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("others", ctypes.c_void_p * 4),
        ("dltensor_from_py_object_no_sync", ctypes.c_void_p),
    )


def exchange_reader(like: Any) -> tuple[int, int, int] | None:
    """The address of a library's C function that describes its arrays, if it has one that takes `like`.

    The two words of the description follow that hold the device, and the rank and dtype.
    """
    capsule = getattr(type(like), "__dlpack_c_exchange_api__", None)
    if not _is_valid(capsule, b"dlpack_exchange_api"):
        return None
    table = _Exchange.from_address(_pointer(capsule, b"dlpack_exchange_api"))
    if table.version[0] != _VERSION[0] or not (address := table.dltensor_from_py_object_no_sync):
        return None
    words = (ctypes.c_uint64 * (ctypes.sizeof(_Tensor) // 8))()
    try:
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(address)(like, words)
    except (BufferError, RuntimeError):
        return None
    return address, words[1], words[2]


class Contents(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    readonly: bool
    is_copy: bool = False  # made for this exchange, so that its producer's array will not see a write


def request(producer: Any, device: tuple[int, int], stream: int | None) -> tuple[Contents, object]:
    """What a producer exports, in place if it can, and the capsule.

    The capsule is not consumed, so it keeps the memory alive, and calls the deleter when it is dropped.
    """
    options: dict[str, Any] = {} if stream is None else {"stream": stream}
    must_copy = False
    try:
        try:
            capsule = _newest_capsule(producer, options, copy=False)
        except BufferError:
            must_copy, capsule = True, _newest_capsule(producer, options, copy=None)
    except BufferError as error:
        raise TypeError(f"its library cannot export it through DLPack: {error}") from None
    contents = _read(capsule, device)
    return contents._replace(is_copy=contents.is_copy or must_copy), capsule


def _newest_capsule(producer: Any, options: dict[str, Any], copy: bool | None) -> object:
    """An older producer raises TypeError for the keywords that it does not know."""
    for keywords in {"max_version": _VERSION, "copy": copy}, {"max_version": _VERSION}:
        with contextlib.suppress(TypeError):
            return producer.__dlpack__(**keywords, **options)
    return producer.__dlpack__(**options)


def _opened(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    if _is_valid(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor")), None
    if not _is_valid(capsule, b"dltensor_versioned"):
        raise TypeError("its `__dlpack__` did not give an unused DLPack capsule")
    managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if (major := managed.version[0]) != _VERSION[0]:  # Its other fields may then be anywhere.
        raise TypeError(
            f"it has DLPack version {major}.{managed.version[1]}, and only version 1 is supported"
        )
    return managed.tensor, managed


def _read(capsule: object, device: tuple[int, int]) -> Contents:
    tensor, managed = _opened(capsule)
    if place_of(tensor.device_type, tensor.device_id) != place_of(*device):
        raise TypeError("its DLPack capsule is on another device than its `__dlpack_device__` says")
    if tensor.lanes != 1 or (dtype := _DTYPES.get((tensor.code, tensor.bits))) is None:
        raise TypeError(f"its DLPack type (code {tensor.code}, {tensor.bits} bits) is not supported")
    if not 0 <= tensor.ndim <= _MOST_AXES or (tensor.ndim and not tensor.shape):
        raise LaunchError(f"the array's DLPack capsule has no valid shape for its {tensor.ndim} axes")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    if tensor.strides:
        strides = tuple(tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim))
    else:
        strides = layout.dense(shape, dtype.itemsize)
    address, flags = tensor.data and tensor.data + tensor.byte_offset, managed.flags if managed else 0
    return Contents(address, shape, strides, dtype, bool(flags & _READ_ONLY), bool(flags & _IS_COPIED))


def place_of(kind: int, ordinal: int) -> int | None:
    """The number of the GPU on which kernels use the memory of a DLPack device, or None for the CPU."""
    if kind not in (CPU, CUDA_HOST, CUDA, CUDA_MANAGED):
        raise TypeError(f"it is on a device that is neither the CPU nor CUDA (DLPack type {int(kind)})")
    return ordinal if kind in (CUDA, CUDA_MANAGED) else None


class Described:
    """Memory that `np.asarray` can wrap without reading it. The array keeps `base` alive."""

    def __init__(self, contents: Contents, base: object) -> None:
        self.base = base
        self.__array_interface__ = {
            "version": 3,
            "data": (contents.address, contents.readonly),
            "shape": contents.shape,
            "strides": contents.strides,
            "typestr": contents.dtype.str,
        }


def export(
    contents: Contents, device: tuple[int, int], owner: object, max_version: tuple[int, int] | None
) -> object:
    """A capsule, which has a version and flags if both its consumer and NumPy know of those.

    NumPy makes it, and only some fields are changed: NumPy's deleter is native code, so a consumer may call
    it from any thread, and even while the interpreter shuts down.
    """
    is_bfloat = contents.dtype == BFLOAT16_STORAGE
    if contents.dtype.names and not is_bfloat:
        raise BufferError("DLPack cannot describe a structured array; export `a.view(ib.u8)`")
    plain = contents._replace(dtype=np.dtype(np.uint16)) if is_bfloat else contents
    array = np.asarray(Described(plain, owner))
    is_versioned = max_version is not None and max_version[0] >= _VERSION[0]
    capsule = _newest_capsule(array, {}, copy=False) if is_versioned else array.__dlpack__()
    tensor, managed = _opened(capsule)
    tensor.device_type, tensor.device_id = device
    if is_bfloat:
        tensor.code = _BFLOAT
    if 0 in contents.shape:
        tensor.data = 0
    if managed and contents.is_copy:
        managed.flags |= _IS_COPIED
    return capsule
