"""Reading and making DLPack capsules."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from inbounds.ir.types import BFLOAT16_STORAGE
from inbounds.runtime import strides as layout

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_BFLOAT = 4
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_READ_ONLY = 1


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


def exchange_reader(kind: type) -> int | None:
    """The address of a library's C function that describes one of its arrays, strides included."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if not _is_valid(capsule, b"dlpack_exchange_api"):
        return None
    table = _Exchange.from_address(_pointer(capsule, b"dlpack_exchange_api"))
    return table.dltensor_from_py_object_no_sync if table.version[0] == 1 else None


class Contents(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    readonly: bool


def read(capsule: object) -> Contents:
    """What a capsule describes. The capsule is not consumed, so it keeps the memory alive."""
    if _is_valid(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        tensor, readonly = managed.tensor, bool(managed.flags & _READ_ONLY)
    else:
        tensor, readonly = _Tensor.from_address(_pointer(capsule, b"dltensor")), False
    if tensor.lanes != 1 or tensor.bits % 8 or tensor.code not in (*_KINDS, _BFLOAT):
        raise TypeError(f"its DLPack type (code {tensor.code}, {tensor.bits} bits) is not supported")
    dtype = (
        BFLOAT16_STORAGE if tensor.code == _BFLOAT else np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    )
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    if tensor.strides:
        strides = tuple(tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim))
    else:
        strides = layout.dense(shape, dtype.itemsize)
    return Contents(tensor.data + tensor.byte_offset, shape, strides, dtype, readonly)


class Described:
    """Memory that `np.asarray` can wrap without reading it. The array keeps `owner` alive."""

    def __init__(self, contents: Contents, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (contents.address, contents.readonly),
            "shape": contents.shape,
            "strides": contents.strides,
            "typestr": contents.dtype.str,
        }


def export(contents: Contents, ordinal: int, owner: object) -> object:
    """A capsule for GPU memory.

    NumPy makes it, and only its device is changed: NumPy's deleter is native code, so a consumer may
    call it from any thread, and even while the interpreter shuts down.
    """
    is_bfloat = contents.dtype == BFLOAT16_STORAGE
    if contents.dtype.names and not is_bfloat:
        raise BufferError("DLPack cannot describe a structured array; export `a.view(ib.u8)`")
    plain = contents._replace(dtype=np.dtype(np.uint16)) if is_bfloat else contents
    capsule = np.asarray(Described(plain, owner)).__dlpack__()
    tensor = _Tensor.from_address(_pointer(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id = CUDA, ordinal
    if is_bfloat:
        tensor.code = _BFLOAT
    return capsule
