"""Describing CuPy's arrays, and any array that has `__cuda_array_interface__`."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from inbounds.runtime.backends.cuda import device, libraries
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.device import spans
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.buffer import Buffer
from inbounds.support.errors import LaunchError


def describe(value: Any) -> Buffer | None:
    """Describes a CUDA array of another library. It returns None for other values, and leaves CUDA alone."""
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return _describe_cupy(value)
    try:
        interface = dict(value.__cuda_array_interface__)
    except (AttributeError, RuntimeError, TypeError):  # JAX raises for what only DLPack can describe.
        return None
    return _describe_interface(value, interface)


def _describe_cupy(array: Any) -> Buffer:
    address, shape, strides, dtype = array.data.ptr, array.shape, array.strides, array.dtype
    libraries.verify_cupy_span(array, *spans.verify_layout(address, shape, strides, dtype.itemsize))
    gpu = device.gpu(array.device.id)
    buffer = Buffer(address, shape, strides, dtype, False, array, gpu, libraries.cupy_queue(gpu))
    buffer.find_queue, buffer.verify_owner = libraries.cupy_queue, libraries.verify_cupy_span
    return buffer


def _describe_interface(value: Any, interface: dict[str, Any]) -> Buffer:
    if interface.get("mask") is not None:
        raise TypeError("a masked device array cannot be used")
    (address, readonly), shape = interface["data"], layout.as_shape(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    strides = layout.as_shape(interface.get("strides") or layout.dense(shape, dtype.itemsize))
    if len(strides) != len(shape):
        raise LaunchError(f"the array's shape {shape} and strides {strides} differ in length")
    address = operator.index(address or 0)
    spans.verify_span(*spans.verify_layout(address, shape, strides, dtype.itemsize), *spans.ANYWHERE)
    gpu = device.gpu(0)
    if address:
        attribute = gpu.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = gpu.try_call("cuPointerGetAttribute", attribute, address)
        if status == gpu.api.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise LaunchError(f"the array's address {address:#x} is not in any memory that CUDA knows")
        gpu.check("cuPointerGetAttribute", status)
        gpu = device.gpu(int(ordinal))
    handle = interface.get("stream")
    return Buffer(
        address, shape, strides, dtype, readonly, value, gpu, handle and queues.queue_for(gpu, handle, value)
    )
