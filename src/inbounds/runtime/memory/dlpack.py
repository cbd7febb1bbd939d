"""Reading and making DLPack capsules."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any, NamedTuple

import numpy as np

from inbounds.ir.types import bf16, f8e4m3, f8e5m2
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.buffer import ArrayInterface
from inbounds.runtime.device.registry import BACKENDS, Backend
from inbounds.support.errors import LaunchError

# The type codes of the floats that NumPy lacks.
_FLOAT_CODES = {bf16.dtype: 4, f8e4m3.dtype: 10, f8e5m2.dtype: 12}
_KINDS = {0: "i1 i2 i4 i8", 1: "u1 u2 u4 u8", 2: "f2 f4 f8", 5: "c8 c16", 6: "b1"}
# NumPy's dtypes, by their DLPack type codes and bits.
_DTYPES = {(code, 8 * int(name[1:])): np.dtype(name) for code in _KINDS for name in _KINDS[code].split()}
_DTYPES |= {(code, 8 * dtype.itemsize): dtype for dtype, code in _FLOAT_CODES.items()}
_VERSION = 1, 0
_READ_ONLY, _IS_COPIED = 1, 2
_MAX_AXES = 64


class _DLTensor(ctypes.Structure):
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


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLPackExchangeAPI(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("others", ctypes.c_void_p * 4),
        ("dltensor_from_py_object_no_sync", ctypes.c_void_p),
    )


def exchange_reader(like: Any) -> tuple[int, int, int] | None:
    """Finds the C function with which a library describes its arrays, if it has one that accepts `like`.

    Returns the function's address, and two words of its description of `like`. The first holds the device,
    and the second the rank and dtype.
    """
    capsule = getattr(type(like), "__dlpack_c_exchange_api__", None)
    if not _is_valid(capsule, b"dlpack_exchange_api"):
        return None
    table = _DLPackExchangeAPI.from_address(_pointer(capsule, b"dlpack_exchange_api"))
    if table.version[0] != _VERSION[0] or not (address := table.dltensor_from_py_object_no_sync):
        return None
    words = (ctypes.c_uint64 * (ctypes.sizeof(_DLTensor) // 8))()
    try:
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(address)(like, words)
    except (BufferError, RuntimeError):
        return None
    return address, words[1], words[2]


class TensorDescription(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    readonly: bool
    is_copy: bool = False  # The memory is a copy, so the producer's array will not see a write.


def request(producer: Any, device: tuple[int, int], stream: int | None) -> tuple[TensorDescription, object]:
    """Returns the description of what a producer exports, in place if it can, and the capsule.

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
    """Asks for a versioned capsule. An older producer raises TypeError for keywords that it lacks."""
    for keywords in {"max_version": _VERSION, "copy": copy}, {"max_version": _VERSION}:
        with contextlib.suppress(TypeError):
            return producer.__dlpack__(**keywords, **options)
    return producer.__dlpack__(**options)


def _open_capsule(capsule: object) -> tuple[_DLTensor, _DLManagedTensorVersioned | None]:
    if _is_valid(capsule, b"dltensor"):
        return _DLTensor.from_address(_pointer(capsule, b"dltensor")), None
    if not _is_valid(capsule, b"dltensor_versioned"):
        raise TypeError("its `__dlpack__` did not give an unused DLPack capsule")
    managed = _DLManagedTensorVersioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if (major := managed.version[0]) != _VERSION[0]:  # Its other fields may then be anywhere.
        raise TypeError(
            f"it has DLPack version {major}.{managed.version[1]}, and only version 1 is supported"
        )
    return managed.tensor, managed


def _read(capsule: object, device: tuple[int, int]) -> TensorDescription:
    tensor, managed = _open_capsule(capsule)
    if locate(tensor.device_type, tensor.device_id) != locate(*device):
        raise TypeError("its DLPack capsule is on another device than its `__dlpack_device__` says")
    if tensor.lanes != 1 or (dtype := _DTYPES.get((tensor.code, tensor.bits))) is None:
        raise TypeError(f"its DLPack type (code {tensor.code}, {tensor.bits} bits) is not supported")
    if not 0 <= tensor.ndim <= _MAX_AXES or (tensor.ndim and not tensor.shape):
        raise LaunchError(f"the array's DLPack capsule has no valid shape for its {tensor.ndim} axes")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    if tensor.strides:
        strides = tuple(tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim))
    else:
        strides = layout.dense(shape, dtype.itemsize)
    address, flags = tensor.data and tensor.data + tensor.byte_offset, managed.flags if managed else 0
    return TensorDescription(
        address, shape, strides, dtype, bool(flags & _READ_ONLY), bool(flags & _IS_COPIED)
    )


def locate(kind: int, ordinal: int) -> tuple[Backend, int]:
    """Returns the back end and the number of the device whose kernels can use a DLPack device's memory."""
    for backend in BACKENDS.values():
        if kind in backend.dlpack_types:
            return backend, 0 if backend.host_device else ordinal
    raise TypeError(f"it is on a device that no back end supports (DLPack type {int(kind)})")


def export(
    contents: TensorDescription, device: tuple[int, int], owner: object, max_version: tuple[int, int] | None
) -> object:
    """Returns a capsule, which has a version and flags if both its consumer and NumPy support them.

    NumPy makes the capsule, and only some fields are changed. NumPy's deleter is native code, so a consumer
    may call it from any thread, even while the interpreter shuts down.
    """
    code = _FLOAT_CODES.get(contents.dtype)
    if contents.dtype.names and not code:
        raise BufferError("DLPack cannot describe a structured array; export `a.view(ib.u8)`")
    plain = contents._replace(dtype=np.dtype(f"u{contents.dtype.itemsize}")) if code else contents
    array = np.asarray(ArrayInterface(*plain[:5], owner))
    is_versioned = max_version is not None and max_version[0] >= _VERSION[0]
    capsule = _newest_capsule(array, {}, copy=False) if is_versioned else array.__dlpack__()
    tensor, managed = _open_capsule(capsule)
    tensor.device_type, tensor.device_id = device
    if code:
        tensor.code = code
    if 0 in contents.shape:
        tensor.data = 0
    if managed and contents.is_copy:
        managed.flags |= _IS_COPIED
    return capsule
